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
  [[nodiscard]] const Device* device() const;
  [[nodiscard]] bool changes(int input) const { return executable_->updates_input(input); }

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

/// The host of one call of a closed graph. It copies arguments with other strides, and uploads
/// those in host memory if need be.
class Caller : public Host {
 public:
  void run(const Runner& runner, std::span<const DLTensor> arguments, int threads);
  virtual std::int64_t draw_seed() = 0;

  DLTensor copy_input(int index, const DLTensor& input, const Layout& layout) final;
  void copy_back(int index, const DLTensor& input, const DLTensor& copy) final;
  const FrozenValues* frozen_values(std::span<const DLTensor> /*inputs*/) final {
    return &runner_->frozen_;
  }

 private:
  const Runner* runner_ = nullptr;
  std::vector<Tensor> copies_;
};

/// A call from C++. The results are on the GPU only if an argument is.
std::vector<Tensor> call_natively(const Runner& runner, std::span<const DLTensor> arguments);

std::vector<DLTensor> views_of(std::span<const Tensor> tensors);

}  // namespace braze::api
