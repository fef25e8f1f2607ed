#include "tools/commands.h"

#include <fmt/chrono.h>
#include <fmt/ostream.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codegen_gpu/driver/gpu.h"
#include "codegen_gpu/driver/hiprtc.h"
#include "jit/compiler.h"
#include "jit/loaded_code.h"
#include "support/error.h"
#include "support/version.h"

namespace braze {
namespace {

using Json = nlohmann::ordered_json;

void print_json(std::ostream& out, const Json& value) {
  out << value.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

/// Keeps text from a file on one line, and its control characters away from the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

std::string size_text(std::uintmax_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? fmt::format("{:.1f} KiB", kibibytes)
                          : fmt::format("{:.1f} MiB", kibibytes / 1024);
}

std::string time_text(std::int64_t seconds) {
  return fmt::format("{:%FT%TZ}", std::chrono::sys_seconds(std::chrono::seconds(seconds)));
}

std::string or_why_not(std::string (*describe)()) {
  try {
    return describe();
  } catch (const Error& error) {
    return fmt::format("none: {}", error.what());
  }
}

std::string describe_gpu() {
  const Gpu gpu = current_gpu();
  return fmt::format("{} ({}){}", gpu.name, gpu.architecture,
                     gpu.reaches_host_memory ? ", which reaches host memory" : "");
}

void check_compiler(Isa isa) {
  const LoadedCode code(compile_to_object("extern \"C\" int twice(int x) { return 2 * x; }", isa));
  ensure(reinterpret_cast<int (*)(int)>(code.symbol("twice"))(21) == 42,
         "compiled code gave a wrong result");
}

}  // namespace

void list_cache(const CommandContext& context) {
  const Store store(context.options.cache_dir);
  const std::vector<EntryInfo> entries = store.list();
  if (context.json) {
    Json list = Json::array();
    for (const auto& [key, label, bytes, written] : entries) {
      list.push_back({{"key", key},
                      {"kind", label.kind},
                      {"isa", label.isa},
                      {"bytes", bytes},
                      {"written", time_text(written)},
                      {"description", label.description}});
    }
    print_json(context.out, list);
  } else if (entries.empty()) {
    fmt::print(context.out, "no entries in {}\n", store.folder().string());
  } else {
    constexpr std::string_view kRow = "{:12.12}  {:7}  {:7}  {:>10}  {:20}  {}\n";
    fmt::print(context.out, kRow, "KEY", "KIND", "ISA", "SIZE", "WRITTEN", "DESCRIPTION");
    for (const auto& [key, label, bytes, written] : entries) {
      fmt::print(context.out, kRow, key, printable(label.kind), printable(label.isa),
                 size_text(bytes), time_text(written), printable(label.description));
    }
  }
}

void summarize_cache(const CommandContext& context) {
  const Store store(context.options.cache_dir);
  const std::vector<EntryInfo> entries = store.list();
  const std::string folder = store.folder();
  std::uintmax_t bytes = 0;
  for (const EntryInfo& entry : entries) bytes += entry.bytes;
  if (context.json) {
    print_json(context.out, {{"folder", folder}, {"entries", entries.size()}, {"bytes", bytes}});
  } else {
    fmt::print(context.out, "folder   {}\nentries  {}\nsize     {}\n", folder, entries.size(),
               size_text(bytes));
  }
}

void clear_cache(const CommandContext& context) {
  const Store store(context.options.cache_dir);
  const std::string folder = store.folder();
  const std::size_t removed = store.clear();
  if (context.json) {
    print_json(context.out, {{"folder", folder}, {"removed", removed}});
  } else {
    fmt::print(context.out, "removed {} {} from {}\n", removed, removed == 1 ? "entry" : "entries",
               folder);
  }
}

void doctor(const CommandContext& context) {
  const Options& options = context.options;
  check_compiler(options.isa);
  Json report = {{"version", version()},
                 {"compiler", compiler_version()},
                 {"host_isa", name(host_isa())},
                 {"hiprtc", or_why_not(hiprtc_path)},
                 {"gpu", or_why_not(describe_gpu)},
                 {"cache_trust", Store(options.cache_dir).distrust_reason().value_or("ok")}};
  if (context.json) {
    for (const OptionSpec& spec : option_table()) report["options"][spec.key] = spec.print(options);
    print_json(context.out, report);
    return;
  }
  for (const auto& [key, value] : report.items()) {
    fmt::print(context.out, "{:12} {}\n", key, value.get<std::string>());
  }
  context.out << "\noptions\n";
  for (const OptionSpec& spec : option_table()) {
    fmt::print(context.out, "  {:13} {:19} {}\n", spec.key, spec.variable(), spec.print(options));
  }
}

void describe_options(const CommandContext& context) {
  context.out << "| Option | Variable | Values (default first) | Meaning |\n"
                 "| --- | --- | --- | --- |\n";
  for (const OptionSpec& spec : option_table()) {
    fmt::print(context.out, "| `{}` | `{}` | {} | {} |\n", spec.key, spec.variable(), spec.values,
               spec.meaning);
  }
}

}  // namespace braze
