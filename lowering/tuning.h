#pragma once

namespace braze {

/// What a target wants of the loops. It steers heuristics only. The defaults are a CPU's.
struct Tuning {
  /// A reduction with fewer rows than this and much work is done in chunks of `chunk_elements`.
  double few_rows = 16;
  double chunk_elements = 16384;
  /// Sums of columns are done in blocks of rows, so that they can join a kernel that makes rows.
  bool blocks_columns = true;
  /// Fusion leaves a kernel at least this many rows, if it had them.
  double enough_rows = 32;
  bool channels_last_filters = false;
  /// Whether a long scatter stays a kernel of its own: see is_long_scatter().
  bool isolates_long_scatters = false;
};

}  // namespace braze
