#pragma once

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <vector>

#include "codegen_cpu/library/steps.h"
#include "runtime/executable.h"

namespace braze::codegen_cpu::library_test {

using Sizes = std::vector<std::int64_t>;

/// Calls `visit` with each position in a shape, in row-major order.
template <class Visit>
void for_each_position(const Sizes& sizes, const Visit& visit) {
  if (Layout{DType::F32, sizes, {}}.empty()) return;
  Sizes at(sizes.size(), 0);
  for (std::size_t axis = 1; axis > 0;) {
    visit(at);
    for (axis = at.size(); axis > 0 && ++at[axis - 1] == sizes[axis - 1]; --axis) at[axis - 1] = 0;
  }
}

/// Strides for the axes in `order`, outermost first, with `slack` unused elements after each run.
inline Sizes strides_for(const Sizes& sizes, const std::vector<int>& order, int slack = 0) {
  Sizes strides(sizes.size());
  std::int64_t stride = 1;
  for (std::size_t k = order.size(); k-- > 0;) {
    strides[order[k]] = stride;
    stride = stride * std::max<std::int64_t>(sizes[order[k]], 1) + slack;
  }
  return strides;
}

inline std::vector<int> in_order(std::size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// A view that starts a few elements into its memory and ends with it. Bytes outside the view are
/// all ones, a NaN, so that reading one spoils a result.
struct Tensor {
  static constexpr std::int64_t kOffset = 3;

  Tensor(DType dtype, const Sizes& sizes, const Sizes& strides)
      : layout{dtype, sizes, strides},
        bytes(kOffset * byte_size(dtype) + layout.byte_span(), 0xFF) {}

  template <class T = float>
  T* at(const Sizes& position) {
    const std::int64_t offset = std::inner_product(position.begin(), position.end(),
                                                   layout.strides.begin(), std::int64_t{kOffset});
    return reinterpret_cast<T*>(bytes.data() + offset * byte_size(layout.dtype));
  }

  Layout layout;
  std::vector<std::uint8_t> bytes;
};

/// Runs a library step on tensors whose sizes and strides are all symbols.
class Harness : Host {
 public:
  TensorRef ref(Tensor& tensor) {
    const auto id = static_cast<BufferId>(tensors_.size());
    tensors_.push_back(&tensor);
    const DType dtype = tensor.layout.dtype;
    plan_.buffers.push_back(
        {Buffer::Kind::Input, id, {dtype, {tensor.bytes.size() / byte_size(dtype)}}, {1}});
    plan_.lifetimes.emplace_back();
    return {id,
            Tensor::kOffset,
            {dtype, as_symbols(tensor.layout.sizes)},
            as_symbols(tensor.layout.strides)};
  }

  void prepare(Step step) {
    plan_.symbol_count = static_cast<int>(symbols_.size());
    plan_.steps = {{"the step", std::move(step), {}, {}}};
    executable_ = std::make_shared<Executable>(plan_);
  }

  void run(int threads) { run(threads, tensors_); }

  /// `tensors` are laid out like those given to ref().
  void run(int threads, const std::vector<Tensor*>& tensors) {
    Sizes sizes(tensors.size());
    std::vector<DLTensor> inputs(tensors.size());
    for (std::size_t k = 0; k < tensors.size(); ++k) {
      const DType dtype = tensors[k]->layout.dtype;
      sizes[k] = std::ssize(tensors[k]->bytes) / byte_size(dtype);
      inputs[k] = {tensors[k]->bytes.data(), {kDLCPU, 0}, 1, to_dlpack(dtype), &sizes[k], {}, 0};
    }
    executable_->run(inputs, symbols_, *this, threads);
  }

 private:
  std::vector<Expr> as_symbols(const Sizes& values) {
    std::vector<Expr> symbols;
    for (const std::int64_t value : values) {
      symbols.push_back(Expr::symbol(static_cast<int>(symbols_.size())));
      symbols_.push_back(value);
    }
    return symbols;
  }

  void* allocate_output(int /*index*/, const Layout& /*layout*/) override { return nullptr; }
  void call(const Call& /*call*/) override {}
  DLTensor result(int /*id*/, int /*index*/, const Layout& /*layout*/) override { return {}; }
  void release(int /*id*/, int /*index*/) override {}

  Plan plan_;
  Sizes symbols_;
  std::vector<Tensor*> tensors_;
  std::shared_ptr<Executable> executable_;
};

class Random : public std::mt19937 {
 public:
  using std::mt19937::mt19937;

  std::int64_t pick(const Sizes& choices) { return choices[(*this)() % choices.size()]; }
  bool one_in(unsigned count) { return (*this)() % count == 0; }
  int threads() { return static_cast<int>(pick({1, 3, 16})); }

  /// Small integers, whose sums of products are exact in any order.
  void fill_integers(Tensor& tensor) {
    for_each_position(tensor.layout.sizes, [&](const Sizes& at) {
      *tensor.at(at) = static_cast<float>((*this)() % 9) - 4;
    });
  }
};

}  // namespace braze::codegen_cpu::library_test
