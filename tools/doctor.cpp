#include <fmt/ostream.h>
#include <oneapi/dnnl/dnnl.h>

#include "codegen_gpu/driver/gpu.h"
#include "codegen_gpu/driver/hiprtc.h"
#include "jit/compiler.h"
#include "jit/loaded_code.h"
#include "runtime/team.h"
#include "support/error.h"
#include "support/version.h"
#include "tools/commands.h"
#include "tools/output.h"

namespace braze {
namespace {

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

void doctor(const CommandContext& context) {
  const Options& options = context.options;
  check_compiler(options.isa);
  const dnnl_version_t& onednn = *dnnl_version();
  Json report = {{"version", version()},
                 {"build", build_id()},
                 {"compiler", compiler_version()},
                 {"onednn", fmt::format("{}.{}.{}", onednn.major, onednn.minor, onednn.patch)}};
  if (context.host) report.update(Json(context.host()));
  report.update(Json{{"host_isa", name(host_isa())},
                     {"openmp", openmp_runtime()},
                     {"hiprtc", or_why_not(hiprtc_path)},
                     {"gpu", or_why_not(describe_gpu)},
                     {"cache_trust", options.store().distrust_reason().value_or("ok")}});
  std::vector<std::vector<std::string>> facts;
  for (const auto& [key, value] : report.items()) facts.push_back({key, value.get<std::string>()});
  std::vector<std::vector<std::string>> settings{{"OPTION", "VARIABLE", "VALUE"}};
  for (const OptionSpec& spec : option_table()) {
    report["options"][spec.key] = spec.print(options);
    settings.push_back({std::string(spec.key), spec.variable(), spec.print(options)});
  }
  if (context.json) {
    print_json(context.out, report);
    return;
  }
  print_table(context.out, facts);
  context.out << '\n';
  print_table(context.out, settings);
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
