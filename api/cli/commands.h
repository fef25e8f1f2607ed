#pragma once

#include <iosfwd>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "api/cli/cli.h"
#include "api/compiler/options.h"
#include "braze/model.h"

namespace braze::api {

/// What the command line says, besides options. Each command reads its own few.
struct Arguments {
  bool json = false;
  std::string file;
  std::vector<std::string> inputs;
  std::string output;
  int threads = 0;
  std::map<std::string, std::string> settings;  ///< The options, as they were given.
  std::string emit = "source";
  std::string key;
  std::string kind, isa, match;  ///< Filters.
  std::string sort = "used";
  bool reverse = false;
  bool remove = false;
  std::optional<std::uintmax_t> max_size;
  std::optional<std::int64_t> older_than;  ///< In seconds.
};

struct CommandContext : Arguments {
  Options options;
  std::ostream& out;
  const HostFacts& host;
};

void list_cache(const CommandContext& context);
void show_entry(const CommandContext& context);
void summarize_cache(const CommandContext& context);
/// Fails, after its report, if damaged entries are left.
void verify_cache(const CommandContext& context);
void prune_cache(const CommandContext& context);
void clear_cache(const CommandContext& context);
void export_cache(const CommandContext& context);
void import_cache(const CommandContext& context);

/// Reads a graph's text or an ONNX model from `file`, and prints the stage that `emit` names. With
/// an `output`, it writes the model there as `braze.export` would.
void compile_graph(const CommandContext& context);

/// Each of `given` is FILE or NAME=FILE. A tensor without a known name takes the next free input.
std::vector<Tensor> read_inputs(const std::vector<std::string>& given,
                                const std::vector<Port>& ports);

/// These two read a model from `file`.
void run_model(const CommandContext& context);
void inspect_model(const CommandContext& context);

/// Describes the installation, and checks that it can compile and run code.
void doctor(const CommandContext& context);

/// Prints the option table as Markdown.
void describe_options(const CommandContext& context);

inline constexpr std::string_view kDamaged = "damaged";

struct ListedEntry : cache::EntryFile {
  cache::EntryLabel label;  ///< Without details. Its kind is kDamaged if the entry cannot be used.
};

/// The entries that pass the filters, the least recently used first.
std::vector<ListedEntry> select_entries(const CommandContext& context);

using Json = nlohmann::ordered_json;

void print_json(std::ostream& out, const Json& value);

/// Cells are made printable, and lined up. Those of `right_aligned` columns end together.
void print_table(std::ostream& out, const std::vector<std::vector<std::string>>& rows,
                 const std::vector<std::size_t>& right_aligned = {});

/// "1 entry", "2 entries"
std::string entries_text(std::size_t count);

}  // namespace braze::api
