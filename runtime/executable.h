#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "runtime/frozen.h"
#include "runtime/host.h"
#include "runtime/plan.h"
#include "runtime/tensor.h"
#include "support/error.h"

namespace braze::runtime {

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// A compiled graph. Any number of threads may run it at once, and so may its own host calls.
class Executable {
 public:
  /// With `check_overruns`, a step that writes just past the end of a temporary is an internal
  /// error. That is slow, but sanitizers see neither into generated code nor inside the arena.
  explicit Executable(Plan plan, bool check_overruns = kSanitized);
  ~Executable();
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  [[nodiscard]] const Plan& plan() const;
  [[nodiscard]] const Freezer& freezer() const;
  [[nodiscard]] int input_count() const;
  [[nodiscard]] int output_count() const;
  /// Whether a step writes to this input.
  [[nodiscard]] bool updates_input(int input) const;

  /// `symbols` has a value for each of the plan's symbols; those that a host call defines are
  /// ignored. `step_seconds` is empty, or gets each step's duration added to its own entry.
  void run(std::span<const DLTensor> inputs, std::span<const std::int64_t> symbols, Host& host,
           int threads, std::span<double> step_seconds = {}) const;

 private:
  struct State;
  class Call;
  std::unique_ptr<State> state_;
};

}  // namespace braze::runtime
