#include "api/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <ranges>

#include "support/error.h"
#include "support/log.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

bool parse_flag(std::string_view text) {
  const std::string word = upper_case(text);
  if (word == "TRUE" || word == "1" || word == "ON" || word == "YES") return true;
  if (word == "FALSE" || word == "0" || word == "OFF" || word == "NO") return false;
  fail(ErrorKind::InvalidArgument, "{:?} is not true or false", text);
}

Isa parse_runnable_isa(std::string_view text) {
  const Isa isa = parse_isa(text);
  if (!host_supports(isa)) {
    fail(ErrorKind::InvalidArgument, "this processor lacks {}; its highest level is {}", name(isa),
         name(host_isa()));
  }
  return isa;
}

std::uint32_t parse_seed(std::string_view text) {
  std::uint32_t seed = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seed);
  if (error != std::errc() || end != text.end()) {
    fail(ErrorKind::InvalidArgument, "{:?} is not a whole number from 0 to 4294967295", text);
  }
  return seed;
}

std::string parse_log(std::string_view text) {
  check_log_levels(text);
  return std::string(text);
}

fs::path parse_folder(std::string_view text) {
  if (text.empty() || text.find('\0') != std::string_view::npos) {
    fail(ErrorKind::InvalidArgument, "{:?} is not the path of a folder", text);
  }
  const char* home = std::getenv("HOME");
  if (text.starts_with("~/") && home != nullptr) return fmt::format("{}{}", home, text.substr(1));
  return text;
}

std::string print(bool flag) { return flag ? "true" : "false"; }
std::string print(std::uint32_t number) { return std::to_string(number); }
std::string print(const Target& target) { return to_string(target); }
std::string print(Isa isa) { return std::string(name(isa)); }
std::string print(const std::string& text) { return text; }

template <auto Member, auto Parse = parse_flag>
constexpr OptionSpec option(std::string_view key, std::string_view values,
                            std::string_view meaning) {
  return {.key = key,
          .values = values,
          .meaning = meaning,
          .parse = [](Options& options, std::string_view text) { options.*Member = Parse(text); },
          .print = [](const Options& options) { return print(options.*Member); }};
}

constexpr std::array kOptions = {
    option<&Options::freeze>("freeze", "false, true",
                             "Pack weights, and fold what follows from them, once instead of on "
                             "each call. It is ignored while gradients are on, and on a GPU."),
    option<&Options::autotune>("autotune", "false, true",
                               "Time the candidate kernels of each product, and keep the winner "
                               "in the cache. `mode=\"max-autotune\"` also sets it."),
    option<&Options::fallback>("fallback", "true, false",
                               "Run in PyTorch what braze cannot compile. With false, that is an "
                               "error that names the op."),
    option<&Options::target, parse_target>(
        "target", "auto, cpu, hip[:gfxNNN], hip-emu[:gfxNNN]",
        "What to generate code for. `auto` follows the tensors' device. `hip-emu` runs the GPU's "
        "kernels on CPU tensors."),
    option<&Options::emulator_seed, parse_seed>(
        "emulator_seed", "1, or any whole number",
        "Seeds the order in which `hip-emu` runs blocks and threads. With 0 they run in order."),
    option<&Options::isa, parse_runnable_isa>(
        "isa", "native, sse4.2, avx2, avx512",
        "The x86 level to generate code for. The processor must support it."),
    option<&Options::disable>("disable", "false, true",
                              "Compile nothing, and run every graph in PyTorch."),
    option<&Options::fuse>("fuse", "true, false", "Merge neighbouring ops into one kernel."),
    option<&Options::verify>(
        "verify", "false, true",
        "Compare the first call with eager, and name the first kernel that differs."),
    option<&Options::profile>("profile", "false, true", "Time each kernel."),
    option<&Options::log, parse_log>(
        "log", "warn, debug, info, error, off",
        "What the process logs to standard error. A component can have its own level, as in "
        "`warn,jit=debug`."),
    option<&Options::dump_dir, parse_folder>("dump_dir", "unset, or a folder",
                                             "Where to write each stage's IR and source."),
    option<&Options::cache>("cache", "true, false", "Keep compiled kernels on disk."),
    option<&Options::cache_dir, parse_folder>(
        "cache_dir", "braze in the XDG cache folder, or any folder", "Where the cache is."),
};

/// `origin` is where the text came from, for the error.
void set(Options& options, const OptionSpec& spec, std::string_view text, std::string_view origin) {
  try {
    spec.parse(options, text);
  } catch (const Error& error) {
    fail(error.kind(), "bad value for {}: {}", origin, error.what());
  }
}

}  // namespace

std::string OptionSpec::variable() const { return "BRAZE_" + upper_case(key); }

std::span<const OptionSpec> option_table() { return kOptions; }

Options parse_options(const std::map<std::string, std::string>& arguments) {
  for (const std::string& key : std::views::keys(arguments)) {
    if (std::ranges::find(kOptions, key, &OptionSpec::key) == kOptions.end()) {
      fail(ErrorKind::InvalidArgument, "unknown option {:?}; the options are {}", key,
           fmt::join(std::views::transform(kOptions, &OptionSpec::key), ", "));
    }
  }
  Options options;
  for (const OptionSpec& spec : kOptions) {
    const std::string variable = spec.variable();
    if (const auto given = arguments.find(std::string(spec.key)); given != arguments.end()) {
      set(options, spec, given->second, fmt::format("option {}", spec.key));
    } else if (const char* text = std::getenv(variable.c_str()); text != nullptr && *text != '\0') {
      set(options, spec, text, variable);
    }
  }
  return options;
}

}  // namespace braze
