// Reads each file of tensors, and writes what the traced ops make of them beside it. The same ops
// are in test_cpp_hosts.py.
#include <braze/braze.h>

#include <iostream>
#include <map>

using braze::DType;
using braze::Traced;

namespace {

std::vector<Traced> pointwise_ops(const Traced& x, const Traced& ids) {
  const Traced half = x.to(DType::BF16);
  Traced total = x;
  total += 2;
  total *= x.select(0, -1);
  return {total,
          1 / (1 + exp(-x)) - pow(x, 2),
          where((x > 0) & (ids.unsqueeze(-1) != 3), x, 0.5),
          maximum(x, ids.unsqueeze(2)),
          ids / 2,
          (ids - 4) % 3,
          floor(ids),
          sqrt(ids) * x.size(1),
          !(ids >= 2),
          half * 0.3 + half,
          half + x};
}

std::vector<Traced> views_and_reductions(const Traced& x, const Traced& ids) {
  return {x.transpose(0, 2).reshape({-1, x.size(0)}),
          x.slice(1, 1, -1, 2),
          x.slice(1, -3),
          x.select(1, 0).unsqueeze(0).expand({3, x.size(0), x.size(2)}),
          braze::concat({x, x.slice(1, 0, x.size(1) / 2), braze::full(x.shape(), 7)}, 1),
          x.sum(),
          x.mean({0, -1}, true),
          x.amax({1}) - x.amin({1}),
          x.argmax(-1),
          (ids > 2).sum({1}),
          ids.cumsum(1) + braze::arange(ids.size(1))};
}

std::vector<Traced> layers(const Traced& x, const Traced& ids, const Traced& w, const Traced& b,
                           const Traced& filters) {
  const Traced heads = x.reshape({x.size(0), x.size(1), 2, 4}).transpose(1, 2);
  const Traced one_head = heads.slice(1, 0, 1);
  const Traced mask = (ids != 0).reshape({x.size(0), 1, 1, -1});
  return {gelu(linear(x, w, b)),
          silu(matmul(x, w)) + relu(x),
          matmul(x, x.transpose(1, 2)),
          matmul(heads, one_head.transpose(2, 3)),
          matmul(x, b),
          matmul(b, x.transpose(1, 2)),
          softmax(x, 1) + log_softmax(x, -1),
          layer_norm(x, b, b * 2, 1e-3),
          embedding(ids, w),
          conv(heads, filters, b, {.stride = {2, 1}, .padding = {1}}),
          conv(x.transpose(1, 2), filters.reshape({8, 2, 9}), {}, {.padding = {4}, .groups = 4}),
          max_pool2d(heads, 3, 2, 1),
          attention(heads, heads, heads, {.causal = true}),
          attention(heads, one_head, one_head, {.mask = mask, .scale = 0.3})};
}

}  // namespace

int main(int count, char** paths) {
  std::map<std::string, braze::Tensor> weights;
  for (const auto& [name, tensor] : braze::read_tensors(paths[1])) weights.emplace(name, tensor);
  const auto function = braze::compile([&](const Traced& ids, const Traced& x) {
    std::vector<Traced> all;
    for (const auto& some :
         {pointwise_ops(x, ids), views_and_reductions(x, ids),
          layers(x, ids, weights.at("w"), weights.at("b"), weights.at("filters"))}) {
      all.insert(all.end(), some.begin(), some.end());
    }
    return all;
  });
  for (int k = 2; k < count; ++k) {
    const std::vector<braze::NamedTensor> inputs = braze::read_tensors(paths[k]);
    std::vector<braze::NamedTensor> results;
    for (const braze::Tensor& result : function(inputs[0].tensor, inputs[1].tensor))
      results.push_back({std::to_string(results.size()), result});
    braze::write_tensors(std::string(paths[k]) + ".out.safetensors", results);
    std::cout << function.compilations() << '\n';
  }
}
