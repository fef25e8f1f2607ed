#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "api/compiler/options.h"
#include "api/models/argument_binder.h"
#include "runtime/executable.h"

namespace braze::api {

/// A closed graph, compiled, with its weights packed. Any number of threads may run it, but they
/// take turns if it changes its weights.
class Runner {
 public:
  /// `memory` is where it computes. A `store` takes the place of the cache.
  Runner(ClosedGraph closed, Options options, DLDevice memory, int threads,
         const cache::CodeStore* store = nullptr);

  [[nodiscard]] const ClosedGraph& closed() const { return closed_; }
  [[nodiscard]] DLDevice memory() const { return executable_->plan().memory(); }
  /// Null if it computes in host memory.
  [[nodiscard]] std::shared_ptr<const Device> device() const;
  [[nodiscard]] bool changes(int input) const { return executable_->updates_input(input); }
  /// Whether sizes depend on data, so that a call may end in a GuardFailure.
  [[nodiscard]] bool reads_sizes() const {
    return binder_.given_symbols() < closed_.graph.hints.size();
  }

  [[nodiscard]] bool takes(std::span<const DLTensor> arguments) const {
    return binder_.takes(arguments);
  }
  /// Whether it is the very code for these arguments, so that none needs a copy.
  [[nodiscard]] bool fits(std::span<const DLTensor> arguments) const;

 private:
  friend class Caller;

  ClosedGraph closed_;
  ArgumentBinder binder_{closed_};
  std::shared_ptr<const Executable> executable_;
  std::vector<DLTensor> inputs_;  ///< With only the weights filled in.
  FrozenValues frozen_;
  bool has_state_ = false;
  mutable std::mutex state_mutex_;
};

/// The sizes that a call has read off its data are not ones that its graph is for.
struct GuardFailure : Error {
  using Error::Error;
};

inline constexpr int kMostThreads = 4096;

/// The host of one call of a closed graph. It copies arguments with other strides, and uploads
/// those in host memory if need be.
class Caller : public Host {
 public:
  void run(const Runner& runner, std::span<const DLTensor> arguments, int threads);
  /// Each is drawn once, so that a call which starts again has the same random numbers.
  std::int64_t seed(std::size_t k);

  void call(const Call& call) final;
  DLTensor copy_input(int index, const DLTensor& input, const Layout& layout) final;
  void copy_back(int index, const DLTensor& input, const DLTensor& copy) final;
  const FrozenValues* frozen_values(std::span<const DLTensor> /*inputs*/) final {
    return &runner_->frozen_;
  }

 protected:
  virtual std::int64_t draw_seed() = 0;
  [[nodiscard]] const Runner& runner() const { return *runner_; }

 private:
  const Runner* runner_ = nullptr;
  std::vector<std::int64_t> symbols_, seeds_;
  std::size_t known_symbols_ = 0;
  void* call_stream_ = nullptr;
  std::vector<Tensor> copies_;
};

/// A call from C++. The results are on the GPU only if an argument is.
std::vector<Tensor> call_natively(const Runner& runner, std::span<const DLTensor> arguments);

std::vector<DLTensor> views_of(std::span<const Tensor> tensors);

}  // namespace braze::api
