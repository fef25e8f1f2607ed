#pragma once

#include <iosfwd>

#include "api/options.h"

namespace braze {

/// What every command is given.
struct CommandContext {
  Options options;
  bool json;
  std::ostream& out;
  std::string file;
  std::string emit;
};

void list_cache(const CommandContext& context);
void summarize_cache(const CommandContext& context);
void clear_cache(const CommandContext& context);

/// Reads a graph's text from `file`, and prints the stage that `emit` names.
void compile_graph(const CommandContext& context);

/// Describes the installation, and checks that it can compile and run code.
void doctor(const CommandContext& context);

/// Prints the option table as Markdown.
void describe_options(const CommandContext& context);

}  // namespace braze
