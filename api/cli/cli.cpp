#include "api/cli/cli.h"

#include <CLI/CLI.hpp>
#include <ostream>

#include "api/cli/commands.h"
#include "api/models/exporting.h"
#include "support/error.h"
#include "support/log.h"
#include "support/text.h"
#include "support/version.h"

namespace braze::api {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

using Command = void (*)(const CommandContext&);

struct Request : Arguments {
  Command command = nullptr;
};

CLI::App* add_command(CLI::App& parent, Request& request, const char* name, const char* help,
                      Command command) {
  return parent.add_subcommand(name, help)->callback([&request, command] {
    request.command = command;
  });
}

void add_report_flags(CLI::App& command, Request& request) {
  command.add_flag("--json", request.json, "Print JSON");
  command.add_option_function<std::string>(
      "--cache-dir", [&request](const std::string& path) { request.settings["cache_dir"] = path; },
      "The cache's folder, in place of BRAZE_CACHE_DIR or the default");
}

/// A value that `parse` refuses is bad usage.
template <class Value>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, std::optional<Value>& value,
                        Value (*parse)(std::string_view), const char* help) {
  const auto take = [name, &value, parse](const std::string& text) {
    try {
      value = parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, take, help);
}

void add_filters(CLI::App& command, Request& request) {
  command.add_option("--kind", request.kind, "Only entries of this kind")
      ->check(CLI::IsMember(
          {"call", "graph", "kernel", "hip", "cuda", "hip-emu", "timing", "damaged"}));
  command.add_option("--isa", request.isa, "Only those for this x86 level or GPU, such as avx2");
  command.add_option("--match", request.match,
                     "Only those whose description, ops or source lines hold this text");
}

void declare_cache_commands(CLI::App& cache, Request& request) {
  cache.require_subcommand(0, 1);
  const auto add = [&](const char* name, const char* help, Command command) -> CLI::App& {
    CLI::App& added = *add_command(cache, request, name, help, command);
    add_report_flags(added, request);
    return added;
  };
  CLI::App& list = add("ls", "List the entries", list_cache);
  add_filters(list, request);
  list.add_option("--sort", request.sort, "The order, least first; `time` is the time to compile")
      ->check(CLI::IsMember({"used", "written", "size", "time", "kind", "name"}))
      ->capture_default_str();
  list.add_flag("-r,--reverse", request.reverse, "Reverse the order");
  add("show", "Show an entry's ops, source lines, loops, source and assembly", show_entry)
      .add_option("KEY", request.key, "Its key, or the first digits of that")
      ->required();
  add("stats", "Show the cache's folder, size and limit", summarize_cache);
  add("verify", "Check every entry, and fail if a damaged one is left", verify_cache)
      .add_flag("--remove", request.remove, "Remove the damaged entries");
  CLI::App& prune = add("prune", "Remove the least recently used entries", prune_cache);
  add_parsed(prune, "--max-size", request.max_size, parse_size,
             "The size to shrink to, such as 500M, in place of cache_max_size");
  add_parsed(prune, "--older-than", request.older_than, parse_duration,
             "Also remove those that were not used for this long, such as 30d");
  add("clear", "Remove every entry", clear_cache);
  CLI::App& exporting =
      add("export", "Write entries to one file, for another machine", export_cache);
  exporting.add_option("FILE", request.file, "The bundle to write")->required();
  add_filters(exporting, request);
  add("import", "Add a bundle's entries. They hold code: trust it like a program", import_cache)
      .add_option("FILE", request.file, "A bundle from `braze cache export`")
      ->required();
}

void add_target_flags(CLI::App& command, Request& request) {
  command.add_option_function<std::string>(
      "--target", [&request](const std::string& target) { request.settings["target"] = target; },
      "What to generate for, such as hip:gfx942 or cuda:sm_90, in place of BRAZE_TARGET or the "
      "CPU");
  command.add_option_function<std::string>(
      "--isa", [&request](const std::string& isa) { request.settings["isa"] = isa; },
      "The x86 level to generate for, in place of BRAZE_ISA or this processor's");
}

void add_compile_flags(CLI::App& command, Request& request) {
  command
      .add_option("FILE", request.file,
                  "An ONNX file, or a graph's text, such as 1_graph.txt under dump_dir")
      ->required();
  command.add_option("INPUT", request.inputs,
                     "Examples of an ONNX file's inputs, as for `braze run`");
  command.add_option("-o,--output", request.output,
                     "The .braze file to write, in place of printing");
  command.add_option("--emit", request.emit, "The stage to print")
      ->check(CLI::IsMember({"graph", "loops", "source", "asm"}))
      ->capture_default_str();
  add_target_flags(command, request);
}

void add_run_flags(CLI::App& command, Request& request) {
  command
      .add_option("MODEL", request.file,
                  "An ONNX file, or one from braze.export: trust that like a program")
      ->required();
  command.add_option(
      "INPUT", request.inputs,
      "A .npy or safetensors file. NAME=FILE names the input; else they go in order");
  command.add_option("-o,--output", request.output,
                     "The .safetensors file for the results, or a .npy file if there is one");
  command.add_option("--threads", request.threads, "How many, in place of OpenMP's number");
  add_target_flags(command, request);
  add_report_flags(command, request);
}

void declare_commands(CLI::App& app, Request& request) {
  app.set_version_flag("--version", fmt::format("braze {}", version()));
  app.require_subcommand(0, 1);
  app.failure_message(CLI::FailureMessage::help);
  app.footer("The exit status is 0 for success, 1 for a failure and 2 for bad usage.");
  declare_cache_commands(
      *app.add_subcommand("cache", "Inspect, shrink or move the cache of compiled code"), request);
  add_report_flags(
      *add_command(app, request, "doctor", "Check the installation and show its settings", doctor),
      request);
  add_compile_flags(
      *add_command(app, request, "compile",
                   "Convert an ONNX file, or print one stage of compiling a graph", compile_graph),
      request);
  add_run_flags(*add_command(app, request, "run", "Run a model once", run_model), request);
  CLI::App& inspect = *add_command(app, request, "inspect", "Describe a model", inspect_model);
  inspect.add_option("MODEL", request.file, "An ONNX file, or one from braze.export")->required();
  inspect.add_flag("--json", request.json, "Print JSON");
  add_command(app, request, "options", "Describe every option", describe_options);
}

}  // namespace

int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err,
            const HostFacts& host) {
  CLI::App app("A graph-capturing JIT compiler for PyTorch", "braze");
  Request request;
  declare_commands(app, request);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error, out, err) == 0 ? 0 : kBadUsage;
  }
  if (request.command == nullptr) {
    err << app.help();
    return kBadUsage;
  }
  try {
    // A file can hold code for several targets.
    const bool exports = request.command == compile_graph && !request.output.empty();
    const Options options =
        exports ? parse_export_options(request.settings)[0] : parse_options(request.settings);
    set_log_levels(options.log);
    request.command({request, options, out, host});
    return 0;
  } catch (const std::exception& error) {
    err << "braze: " << error.what() << '\n';
    return kFailure;
  }
}

}  // namespace braze::api
