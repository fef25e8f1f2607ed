#pragma once

namespace braze::lowering {

/// What a target wants of the loops. It steers heuristics only. The defaults are a CPU's.
struct Tuning {
  /// Fusion leaves a kernel at least this many rows, if it had them.
  double enough_rows = 32;
  bool channels_last_filters = false;
  /// Convolutions of narrow operands want channels-last filters.
  bool has_tiles = false;
  bool merges_steps = true;
  bool has_prologues = true;
  /// On a GPU, about as many threads as keep it busy. Long reductions, scans and scatters are cut
  /// up for that many.
  double gpu_threads = 0;
};

}  // namespace braze::lowering
