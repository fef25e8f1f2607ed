#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "api/compiler/target.h"
#include "cache/store.h"
#include "codegen/jit/isa.h"
#include "codegen_cpu/library/gemm/precision.h"
#include "graph/passes/passes.h"

namespace braze::api {

/// The settings of one compilation. option_table() describes each.
struct Options {
  bool freeze = false;
  Quantization quantize = {};
  std::string quantize_skip;  ///< Names of layers, with commas between them.
  bool autotune = false;
  bool background = false;
  bool vendor_libraries = true;
  bool replay = false;
  bool deterministic = false;
  bool tf32 = false;
  codegen_cpu::MatmulPrecision matmul_precision = codegen_cpu::MatmulPrecision::Highest;
  bool fallback = true;
  Target target;
  Isa isa = host_isa();
  std::uint32_t emulator_seed = 1;
  bool disable = false;
  bool fuse = true;
  bool verify = false;
  bool profile = false;
  bool perf_map = false;
  std::string log = "warn";        ///< For set_log_levels().
  std::filesystem::path dump_dir;  ///< Empty for no dumps.
  bool cache = true;
  std::filesystem::path cache_dir = cache::Store::default_folder();
  std::uintmax_t cache_max_size = cache::Store::kDefaultLimit;  ///< 0 for no limit.
  bool cache_shared = false;

  /// The cache that these options describe, whether or not `cache` is on.
  [[nodiscard]] cache::Store store() const;
  [[nodiscard]] cache::Trust trust() const;
  /// The options that act on code, as parse_options() takes them.
  [[nodiscard]] std::map<std::string, std::string> on_code() const;
};

struct OptionSpec {
  /// An option that acts on code is a part of the cache's keys.
  enum class Effect : std::uint8_t { OnCode, Incidental };

  std::string_view key;
  std::string_view values;  ///< The default first.
  std::string_view meaning;
  Effect effect;
  void (*parse)(Options& options, std::string_view text);
  std::string (*print)(const Options& options);

  /// The environment variable that sets this option.
  [[nodiscard]] std::string variable() const;
};

std::span<const OptionSpec> option_table();

/// Takes each option from `arguments`, or else from its variable, or else from `defaults`. An empty
/// text is no value. A variable that starts with BRAZE_ and names no option gets one warning.
Options parse_options(const std::map<std::string, std::string>& arguments,
                      const Options& defaults = {});

}  // namespace braze::api
