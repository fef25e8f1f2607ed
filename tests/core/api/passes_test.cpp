#include "graph/passes/passes.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "api/models/runner.h"
#include "graph/ir/printer.h"
#include "graph/text/parser.h"

namespace braze::api {
namespace {

Tensor random_tensor(const std::vector<std::int64_t>& shape, unsigned seed) {
  Tensor tensor = Tensor::empty(DType::F32, shape);
  std::mt19937 random(seed);
  std::generate_n(static_cast<float*>(tensor.data()), tensor.element_count(),
                  [&] { return std::uniform_real_distribution<float>(-2, 2)(random); });
  return tensor;
}

const float* floats(const Tensor& tensor) { return static_cast<const float*>(tensor.data()); }

Tensor run(Graph graph, const std::vector<Tensor>& inputs, const std::string& target = "cpu") {
  const Runner runner({std::move(graph), std::vector<std::string>(inputs.size()), {}, {}},
                      parse_options({{"cache", "false"}, {"target", target}}), {kDLCPU, 0}, 1);
  return call_natively(runner, views_of(inputs)).at(0);
}

/// Two query heads share one of keys. The scores are capped and get a bias, and each query sees
/// only the two keys before it, so the first sees none.
constexpr std::string_view kCappedWindow = R"(
  %0 = f32[1, 2, 5, 3] input 0 [30, 15, 3, 1]
  %1 = f32[1, 1, 5, 3] input 1 [15, 15, 3, 1]
  %2 = f32[1, 2, 5, 5] input 2 [50, 25, 5, 1]
  %3 = f32[1, 2, 5, 3] attention 0.5 score_mod {
    %0 = f32[1, 2, 5, 5] input 0 [50, 25, 5, 1]
    %1 = f32[1, 2, 5, 5] input 1 [50, 25, 5, 1]
    %2 = f32[1, 2, 5, 5] tanh %0
    %3 = f32[1, 2, 5, 5] add %2 %1
    output %3 [50, 25, 5, 1]
  } mask {
    %0 = i64[1, 2, 5, 5] index min(a2 - a3 - 1, a3 - a2 + 2)
    %1 = i64[1, 2, 5, 5] literal 0
    %2 = bool[1, 2, 5, 5] le %1 %0
    output %2 [50, 25, 5, 1]
  } %0 %1 %1 %2
  output %3 [30, 15, 3, 1])";

TEST(AttentionSubgraphs, AnyScoreChangeAndMaskAreComputed) {
  const std::vector inputs{random_tensor({1, 2, 5, 3}, 1), random_tensor({1, 1, 5, 3}, 2),
                           random_tensor({1, 2, 5, 5}, 3)};
  const float* keys = floats(inputs[1]);
  for (const char* target : {"cpu", "hip-emu"}) {
    const Tensor result = run(parse_graph(kCappedWindow), inputs, target);
    for (int row = 0; row < 10; ++row) {
      const float* query = floats(inputs[0]) + 3 * row;
      double total = 0;
      std::array<double, 3> mixed{};
      for (int key = std::max(row % 5 - 2, 0); key < row % 5; ++key) {
        const double dot = std::inner_product(query, query + 3, keys + 3 * key, 0.0);
        const double weight = std::exp(std::tanh(dot / 2) + floats(inputs[2])[5 * row + key]);
        total += weight;
        for (int e = 0; e < 3; ++e) mixed[e] += weight * keys[3 * key + e];
      }
      for (int e = 0; e < 3; ++e)
        EXPECT_NEAR(floats(result)[3 * row + e], total > 0 ? mixed[e] / total : 0, 1e-5) << target;
    }
  }
}

TEST(Quantization, EachGroupHasAScaleOfItsOwn) {
  constexpr int kDepth = 64;
  const Graph graph = parse_graph(R"(
    %0 = f32[64, 64] input 0 [64, 1]
    %1 = f32[64, 2] input 1 [2, 1] frozen
    %2 = f32[64, 2] matmul %0 %1
    output %2 [2, 1])");
  std::vector<float> identity(std::size_t{kDepth} * kDepth), weights;
  for (int k = 0; k < kDepth; ++k) {
    identity[k * kDepth + k] = 1;
    // One column has the levels -8 to 7 times 1 and then 64. The other keeps each feature's size
    // usual.
    weights.insert(weights.end(), {static_cast<float>((k % 16 - 8) * (k < 32 ? 1 : 64)), 7});
  }
  Graph quantized = quantize_layers(graph, {.bits = 4, .in_groups = true});
  std::get<node::Input>(quantized.nodes[quantized.inputs[1]].kind).frozen = false;
  const Tensor rounded =
      run(parse_graph(to_string(quantized)),
          {Tensor::of<float>(identity, {kDepth, kDepth}), Tensor::of<float>(weights, {kDepth, 2})});
  for (int k = 0; k < 2 * kDepth; k += 2) EXPECT_NEAR(floats(rounded)[k], weights[k], 1e-3) << k;
}

}  // namespace
}  // namespace braze::api
