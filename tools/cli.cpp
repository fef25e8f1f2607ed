#include "tools/cli.h"

#include <CLI/CLI.hpp>
#include <map>
#include <ostream>

#include "support/log.h"
#include "support/version.h"
#include "tools/commands.h"

namespace braze {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

using Command = void (*)(const CommandContext&);

struct Request {
  Command command = nullptr;
  std::map<std::string, std::string> options;
  bool json = false;
  std::string file;
  std::string emit = "source";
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
      "--cache-dir", [&request](const std::string& path) { request.options["cache_dir"] = path; },
      "The cache's folder, in place of BRAZE_CACHE_DIR or the default");
}

void add_compile_flags(CLI::App& command, Request& request) {
  command.add_option("GRAPH", request.file, "A graph's text, such as 1_graph.txt under dump_dir")
      ->required();
  command.add_option("--emit", request.emit, "The stage to print")
      ->check(CLI::IsMember({"graph", "loops", "source", "asm"}))
      ->capture_default_str();
  command.add_option_function<std::string>(
      "--target", [&request](const std::string& target) { request.options["target"] = target; },
      "What to generate for, such as hip:gfx942, in place of BRAZE_TARGET or the CPU");
  command.add_option_function<std::string>(
      "--isa", [&request](const std::string& isa) { request.options["isa"] = isa; },
      "The x86 level to generate for, in place of BRAZE_ISA or this processor's");
}

void declare_commands(CLI::App& app, Request& request) {
  app.set_version_flag("--version", fmt::format("braze {}", version()));
  app.require_subcommand(0, 1);
  app.failure_message(CLI::FailureMessage::help);
  CLI::App& cache = *app.add_subcommand("cache", "Inspect or clear the cache of compiled code");
  for (CLI::App* command :
       {add_command(cache, request, "ls", "List the entries", list_cache),
        add_command(cache, request, "stats", "Show the cache's folder and size", summarize_cache),
        add_command(cache, request, "clear", "Remove every entry", clear_cache),
        add_command(app, request, "doctor", "Check the installation and show its settings",
                    doctor)}) {
    add_report_flags(*command, request);
  }
  cache.require_subcommand(0, 1);
  add_compile_flags(*add_command(app, request, "compile",
                                 "Compile a dumped graph and print one stage", compile_graph),
                    request);
  add_command(app, request, "options", "Describe every option", describe_options);
}

}  // namespace

int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err) {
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
    const Options options = parse_options(request.options);
    set_log_levels(options.log);
    request.command({.options = options,
                     .json = request.json,
                     .out = out,
                     .file = request.file,
                     .emit = request.emit});
    return 0;
  } catch (const std::exception& error) {
    err << "braze: " << error.what() << '\n';
    return kFailure;
  }
}

}  // namespace braze
