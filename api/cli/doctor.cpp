#include <fmt/ostream.h>
#include <fmt/ranges.h>
#include <oneapi/dnnl/dnnl.h>

#include "api/cli/commands.h"
#include "codegen/jit/compiler.h"
#include "codegen/jit/loaded_code.h"
#include "codegen_gpu/driver/driver.h"
#include "runtime/team.h"
#include "support/error.h"
#include "support/version.h"

namespace braze::api {
namespace {

std::string or_why_not(const std::function<std::string()>& describe) {
  try {
    return describe();
  } catch (const Error& error) {
    return fmt::format("none: {}", error.what());
  }
}

/// That of the first driver which finds one, or else what each has said.
std::string describe_gpu() {
  std::vector<std::string> problems;
  for (const codegen_gpu::Driver* driver : codegen_gpu::all_drivers()) {
    if (driver->memory_type() == kDLCPU) continue;
    try {
      const std::shared_ptr<const codegen_gpu::Gpu> gpu = driver->open({});
      const codegen_gpu::Architecture& found = gpu->architecture();
      return fmt::format("{} ({}), with {} compute units and {} KiB of LDS for a block",
                         gpu->name(), found.id, found.compute_units, found.block_lds_bytes / 1024);
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }
  return fmt::format("none: {}", fmt::join(problems, ". "));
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
                     {"hiprtc", or_why_not([] { return codegen_gpu::hip_driver().compiler(); })},
                     {"nvrtc", or_why_not([] { return codegen_gpu::cuda_driver().compiler(); })},
                     {"gpu", describe_gpu()},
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

}  // namespace braze::api
