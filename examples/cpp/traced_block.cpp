// Compiles a causal self-attention block from C++, and calls it at several lengths.
#include <braze/braze.h>

#include <iostream>
#include <random>

using braze::Tensor;
using braze::Traced;

namespace {

constexpr int kWidth = 64;
constexpr int kHeads = 4;

Tensor noise(std::vector<std::int64_t> shape) {
  static std::mt19937 random;
  Tensor tensor = Tensor::empty(braze::DType::F32, std::move(shape));
  for (float& element : tensor.elements<float>())
    element = std::normal_distribution<float>(0, 0.1)(random);
  return tensor;
}

}  // namespace

int main() {
  const Tensor in = noise({3 * kWidth, kWidth});
  const Tensor out = noise({kWidth, kWidth});
  const auto block = braze::compile(
      [&](Traced x) {
        const Traced heads = linear(layer_norm(x), in)
                                 .reshape({x.size(0), x.size(1), 3, kHeads, -1})
                                 .permute({2, 0, 3, 1, 4});
        const Traced mixed =
            attention(heads.select(0, 0), heads.select(0, 1), heads.select(0, 2), {.causal = true});
        return x + linear(mixed.transpose(1, 2).reshape(x.shape()), out);
      },
      {{"freeze", "true"}});

  for (const int length : {10, 20, 30, 40}) {
    const Tensor y = block(noise({1, length, kWidth}));
    std::cout << "length " << y.shape()[1] << ": " << block.compilations() << " compiled\n";
  }
}
