#include "api/compiler/options.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <functional>
#include <ranges>
#include <set>

#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/log.h"
#include "support/text.h"

namespace braze::api {
namespace {

namespace fs = std::filesystem;

using enum OptionSpec::Effect;

constexpr std::string_view kVariablePrefix = "BRAZE_";
/// Those of the project's own scripts.
constexpr std::array<std::string_view, 2> kOtherVariables = {"BRAZE_DEV_HOME", "BRAZE_GPU_PYTHON"};

bool parse_flag(std::string_view word) {
  const auto is_among = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) > 0;
  };
  if (is_among({"true", "1", "on", "yes", "y"})) return true;
  if (is_among({"false", "0", "off", "no", "n"})) return false;
  fail(ErrorKind::InvalidArgument, "{:?} is not true or false", word);
}

Isa parse_runnable_isa(std::string_view text) {
  const Isa isa = parse_isa(text);
  if (!host_supports(isa)) {
    fail(ErrorKind::InvalidArgument, "this processor lacks {}; its highest level is {}", name(isa),
         name(host_isa()));
  }
  return isa;
}

constexpr std::array<Quantization, 4> kQuantizations{{{},
                                                      {.bits = 8, .activations = true},
                                                      {.bits = 8, .in_groups = true},
                                                      {.bits = 4, .in_groups = true}}};

std::string print(const Quantization& mode) {
  if (mode.bits == 0) return "none";
  return fmt::format("int{}{}", mode.bits, mode.activations ? "" : "-weights");
}

Quantization parse_quantization(std::string_view text) {
  std::string word(text == "false" || text == "off" || text == "0" ? "none" : text);
  std::ranges::replace(word, '_', '-');
  std::vector<std::string> names;
  for (const Quantization& mode : kQuantizations) {
    if (names.emplace_back(print(mode)) == word) return mode;
  }
  fail(ErrorKind::InvalidArgument, "{:?} is not one of {}", text, fmt::join(names, ", "));
}

constexpr std::array<std::string_view, 4> kPrecisions = {"ieee", "highest", "high", "medium"};

std::string print(codegen_cpu::MatmulPrecision precision) {
  return std::string(kPrecisions.at(static_cast<std::size_t>(precision)));
}

codegen_cpu::MatmulPrecision parse_precision(std::string_view text) {
  const auto* found = std::ranges::find(kPrecisions, text);
  if (found == kPrecisions.end())
    fail(ErrorKind::InvalidArgument, "{:?} is not one of {}", text, fmt::join(kPrecisions, ", "));
  return static_cast<codegen_cpu::MatmulPrecision>(found - kPrecisions.begin());
}

std::string parse_names(std::string_view text) { return printable(std::string(text)); }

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
  if (text.find('\0') != std::string_view::npos) {
    fail(ErrorKind::InvalidArgument, "{:?} is not the path of a folder", text);
  }
  if (text != "~" && !text.starts_with("~/")) return text;
  return fmt::format("{}{}", cache::Store::home_folder().string(), text.substr(1));
}

std::string print(bool flag) { return flag ? "true" : "false"; }
std::string print(std::uint32_t number) { return std::to_string(number); }
std::string print(std::uintmax_t bytes) { return size_text(bytes); }
std::string print(const Target& target) { return to_string(target); }
std::string print(Isa isa) { return std::string(name(isa)); }
std::string print(const std::string& text) { return text; }

/// Only a path keeps its case.
template <auto Member, auto Parse>
void parse_into(Options& options, std::string_view text) {
  if constexpr (std::is_same_v<decltype(Parse(text)), fs::path>) {
    options.*Member = Parse(text);
  } else {
    options.*Member = Parse(lower_case(text));
  }
}

template <auto Member, auto Parse = parse_flag>
constexpr OptionSpec option(std::string_view key, OptionSpec::Effect effect,
                            std::string_view values, std::string_view meaning) {
  return {key, values, meaning, effect, parse_into<Member, Parse>, [](const Options& options) {
            return print(options.*Member);
          }};
}

constexpr std::array kOptions = {
    option<&Options::freeze>("freeze", OnCode, "false, true",
                             "Pack weights, and fold what follows from them, once instead of on "
                             "each call. It is ignored while gradients are on."),
    option<&Options::quantize, parse_quantization>(
        "quantize", OnCode, "none, int8, int8-weights, int4-weights",
        "Round the weights of linear layers to 8 or 4 bits. `int8` is for encoders, and the others "
        "for generating text. It implies `freeze`."),
    option<&Options::quantize_skip, parse_names>(
        "quantize_skip", OnCode, "unset, or names of layers",
        "The layers that `quantize` leaves alone, as a list or with commas between them."),
    option<&Options::autotune>(
        "autotune", OnCode, "false, true",
        "Time the candidate kernels of each matmul, or on a GPU of each step, and keep the winner "
        "in the cache. `mode=\"max-autotune\"` also sets it."),
    option<&Options::background>(
        "background", Incidental, "false, true",
        "With `braze.compile`, run calls in PyTorch while another process compiles them."),
    option<&Options::vendor_libraries>(
        "vendor_libraries", OnCode, "true, false",
        "On a GPU, leave matmuls, convolutions and attention to the vendor's libraries, unless "
        "`autotune` has timed braze's kernel as faster. On a CPU, leave a few lone ops to PyTorch. "
        "With false, braze's kernels do them all."),
    option<&Options::replay>("replay", OnCode, "false, true",
                             "On a GPU, capture a call in a CUDA or HIP graph, and replay that. "
                             "`mode=\"reduce-overhead\"` also sets it."),
    option<&Options::deterministic>(
        "deterministic", OnCode, "false, true",
        "On a GPU, add no floats atomically, so that each run gives the same bits. "
        "`torch.use_deterministic_algorithms` also sets it."),
    option<&Options::tf32>("tf32", OnCode, "false, true",
                           "On a GPU that has TF32, round the operands of braze's float32 matmuls "
                           "to it. `torch.set_float32_matmul_precision` also sets it."),
    option<&Options::matmul_precision, parse_precision>(
        "matmul_precision", OnCode, "highest, high, medium, ieee",
        "On a CPU, let float32 matmuls keep 24, 16 or 8 bits of their operands, or with "
        "ieee keep them off AMX. `torch.set_float32_matmul_precision` also lowers it from "
        "highest."),
    option<&Options::fallback>("fallback", OnCode, "true, false",
                               "Run in PyTorch what braze cannot compile. With false, that is an "
                               "error that names the op."),
    option<&Options::target, parse_target>(
        "target", OnCode, "auto, cpu, hip[:gfxNNN], cuda[:sm_NN], hip-emu[:gfxNNN or sm_NN]",
        "What to generate code for. `auto` follows the tensors' device. `hip-emu` runs the GPU's "
        "kernels on CPU tensors. `braze.export` takes a list."),
    option<&Options::emulator_seed, parse_seed>(
        "emulator_seed", Incidental, "1, or any whole number",
        "Seeds the order in which `hip-emu` runs blocks and threads. With 0 they run in order."),
    option<&Options::isa, parse_runnable_isa>(
        "isa", OnCode, "native, sse4.2, avx2, avx512",
        "The x86 level to generate code for. The processor must support it, except in "
        "`braze.export`, which takes a list."),
    option<&Options::disable>("disable", Incidental, "false, true",
                              "Compile nothing, and run every graph in PyTorch."),
    option<&Options::fuse>("fuse", OnCode, "true, false",
                           "Merge neighbouring ops into one kernel."),
    option<&Options::verify>(
        "verify", Incidental, "false, true",
        "Compare the first call with eager, and name the first kernel that differs."),
    option<&Options::profile>("profile", Incidental, "false, true", "Time each kernel."),
    option<&Options::perf_map>("perf_map", Incidental, "false, true",
                               "Write the kernels' names where `perf` looks for them, also in a "
                               "process that `perf record` did not start."),
    option<&Options::log, parse_log>(
        "log", Incidental, "warn, debug, info, error, off",
        "What the process logs to standard error. A component can have its own level, as in "
        "`warn,jit=debug`."),
    option<&Options::dump_dir, parse_folder>("dump_dir", Incidental, "unset, or a folder",
                                             "Where to write each stage's IR and source."),
    option<&Options::cache>("cache", Incidental, "true, false",
                            "Keep compiled graphs and kernels on disk."),
    option<&Options::cache_dir, parse_folder>("cache_dir", Incidental,
                                              "braze in the XDG cache folder, or any folder",
                                              "Where the cache is."),
    option<&Options::cache_max_size, parse_size>(
        "cache_max_size", Incidental, "2G, or any size",
        "Above it, the least recently used entries are removed. 0 means no limit."),
    option<&Options::cache_shared>("cache_shared", Incidental, "false, true",
                                   "Trust a cache folder that one of your groups can write, and "
                                   "let that group use your entries."),
};

/// `origin` is where the text came from, for the error.
void set(Options& options, const OptionSpec& spec, std::string_view text, std::string_view origin) {
  try {
    spec.parse(options, text);
  } catch (const Error& error) {
    fail(error.kind(), "bad value for {}: {}", origin, error.what());
  }
}

template <class Name>
std::vector<std::string> names_of_options(Name name) {
  std::vector<std::string> names;
  for (const OptionSpec& spec : kOptions) names.emplace_back(std::invoke(name, spec));
  return names;
}

bool is_first_sighting(const std::string& variable) {
  static auto& seen = *new std::set<std::string>;
  const std::scoped_lock lock(fork_safe_mutex<Options>());
  return seen.insert(variable).second;
}

void warn_of_unknown_variables() {
  const std::vector<std::string> known = names_of_options(&OptionSpec::variable);
  for (char** setting = environ; setting != nullptr && *setting != nullptr; ++setting) {
    const std::string name(*setting, std::strcspn(*setting, "="));
    if (upper_case(name).starts_with(kVariablePrefix) && std::ranges::count(known, name) == 0 &&
        std::ranges::count(kOtherVariables, name) == 0 && is_first_sighting(name)) {
      log_warn("options", "{} is ignored, as braze has no such variable; the nearest is {}",
               printable(name), nearest_word(name, known));
    }
  }
}

}  // namespace

cache::Store Options::store() const {
  return cache::Store(cache_dir, cache_max_size == 0 ? cache::Store::kNoLimit : cache_max_size,
                      trust());
}

cache::Trust Options::trust() const {
  return cache_shared ? cache::Trust::Group : cache::Trust::Private;
}

std::map<std::string, std::string> Options::on_code() const {
  std::map<std::string, std::string> texts;
  for (const OptionSpec& spec : kOptions) {
    if (spec.effect == OnCode) texts.emplace(spec.key, spec.print(*this));
  }
  return texts;
}

std::string OptionSpec::variable() const { return std::string(kVariablePrefix) + upper_case(key); }

std::span<const OptionSpec> option_table() { return kOptions; }

Options parse_options(const std::map<std::string, std::string>& arguments,
                      const Options& defaults) {
  const std::vector<std::string> keys = names_of_options(&OptionSpec::key);
  for (const std::string& key : std::views::keys(arguments)) {
    if (std::ranges::count(keys, key) > 0) continue;
    fail(ErrorKind::InvalidArgument, "unknown option {:?} (the nearest is {}); the options are {}",
         key, nearest_word(key, keys), fmt::join(keys, ", "));
  }
  Options options = defaults;
  for (const OptionSpec& spec : kOptions) {
    const auto given = arguments.find(std::string(spec.key));
    const char* from_variable = std::getenv(spec.variable().c_str());
    if (given != arguments.end() && !trimmed(given->second).empty()) {
      set(options, spec, trimmed(given->second), fmt::format("option {}", spec.key));
    } else if (from_variable != nullptr && !trimmed(from_variable).empty()) {
      set(options, spec, trimmed(from_variable), spec.variable());
    }
  }
  options.freeze |= options.quantize.bits != 0;
  warn_of_unknown_variables();
  return options;
}

}  // namespace braze::api
