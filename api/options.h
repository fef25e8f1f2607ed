#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "api/target.h"
#include "cache/store.h"
#include "jit/isa.h"

namespace braze {

/// The settings of one compilation. option_table() describes each.
struct Options {
  bool freeze = false;
  bool autotune = false;
  bool fallback = true;
  Target target;
  Isa isa = host_isa();
  std::uint32_t emulator_seed = 1;
  bool disable = false;
  bool fuse = true;
  bool verify = false;
  bool profile = false;
  std::string log = "warn";        ///< For set_log_levels().
  std::filesystem::path dump_dir;  ///< Empty for no dumps.
  bool cache = true;
  std::filesystem::path cache_dir = Store::default_folder();
};

struct OptionSpec {
  std::string_view key;
  std::string_view values;  ///< The default first.
  std::string_view meaning;
  void (*parse)(Options& options, std::string_view text);
  std::string (*print)(const Options& options);

  /// The environment variable that sets this option.
  [[nodiscard]] std::string variable() const;
};

std::span<const OptionSpec> option_table();

/// Takes each option from `arguments`, or else from its variable, or else its default.
Options parse_options(const std::map<std::string, std::string>& arguments);

}  // namespace braze
