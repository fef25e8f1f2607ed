#include <algorithm>
#include <thread>

#include "codegen_cpu/library/gemm/step.h"
#include "tests/core/codegen_cpu/library_harness.h"

namespace braze::codegen_cpu::library_test {
namespace {

Sizes joined(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensor dense(const Sizes& sizes) {
  return {DType::F32, sizes, strides_for(sizes, in_order(sizes.size()))};
}

Tensor random_matrices(const Sizes& sizes, Random& random) {
  const std::size_t rank = sizes.size();
  std::vector<int> order = in_order(rank);
  if (random.one_in(2)) std::swap(order[rank - 2], order[rank - 1]);
  if (random.one_in(3)) std::shuffle(order.begin(), order.end() - 1, random);
  Sizes strides = strides_for(sizes, order, random.one_in(3) ? 2 : 0);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    // Broadcast and overlapping batches, and meaningless strides on extents of 1.
    if ((axis < rank - 2 || sizes[axis] == 1) && random.one_in(3)) {
      strides[axis] = random.pick({0, 0, 0, 1, 5});
    }
  }
  Tensor tensor(DType::F32, sizes, strides);
  random.fill_integers(tensor);
  return tensor;
}

void expect_gemm(Tensor& a, Tensor& b, Tensor& out) {
  const std::size_t rank = out.layout.sizes.size();
  for_each_position(out.layout.sizes, [&](const Sizes& at) {
    Sizes in_a = at;
    Sizes in_b = at;
    in_a[rank - 1] = in_b[rank - 2] = 0;
    const float* row = a.at(in_a);
    const float* column = b.at(in_b);
    float sum = 0;
    for (std::int64_t k = 0; k < a.layout.sizes[rank - 1]; ++k) {
      sum += row[k * a.layout.strides[rank - 1]] * column[k * b.layout.strides[rank - 2]];
    }
    ASSERT_EQ(*out.at(at), sum) << to_string(a.layout) << " x " << to_string(b.layout);
  });
}

Step own_matmul(TensorRef a, TensorRef b, TensorRef out) {
  return gemm_step({std::nullopt, std::move(a), std::move(b), std::move(out)}, {host_isa()},
                   std::nullopt);
}

void check_matmuls(int count, unsigned seed) {
  Random random(seed);
  for (int k = 0; k < count && !testing::Test::HasFailure(); ++k) {
    Sizes batch(random.pick({0, 0, 1, 1, 2, 3}));
    for (std::int64_t& size : batch) size = random.one_in(30) ? 0 : random.pick({1, 2, 3});
    const auto extent = [&] { return random.one_in(30) ? 0 : random.pick({1, 1, 2, 7, 33, 70}); };
    const Sizes mkn = {extent(), extent(), extent()};
    Tensor a = random_matrices(joined(batch, {mkn[0], mkn[1]}), random);
    Tensor b = random_matrices(joined(batch, {mkn[1], mkn[2]}), random);
    Tensor out = dense(joined(batch, {mkn[0], mkn[2]}));
    Harness harness;
    harness.prepare(own_matmul(harness.ref(a), harness.ref(b), harness.ref(out)));
    harness.run(random.threads());
    expect_gemm(a, b, out);
  }
}

TEST(MatmulStep, MatchesLoopsOnRandomLayouts) { check_matmuls(300, 1); }
TEST(SlowMatmulStep, MatchesLoopsOnRandomLayouts) { check_matmuls(5000, 2); }

TEST(MatmulStep, LargeWeightsInBothLayouts) {
  Random random(3);
  for (const Sizes& strides : {Sizes{530, 1}, Sizes{1, 520}}) {
    Tensor b(DType::F32, {520, 530}, strides);
    random.fill_integers(b);
    for (const std::int64_t rows : {1, 9}) {
      Tensor a = random_matrices({rows, 520}, random);
      Tensor out = dense({rows, 530});
      Harness harness;
      harness.prepare(own_matmul(harness.ref(a), harness.ref(b), harness.ref(out)));
      harness.run(3);
      expect_gemm(a, b, out);
    }
  }
}

TEST(MatmulStep, ConcurrentCallsSeeTheirOwnWeights) {
  Tensor a = dense({40, 130});
  Tensor b(DType::F32, {130, 70}, {1, 130});
  Tensor out = dense({40, 70});
  Harness harness;
  const std::vector<TensorRef> refs = {harness.ref(a), harness.ref(b), harness.ref(out)};
  harness.prepare(own_matmul(refs[0], refs[1], refs[2]));
  std::vector<std::jthread> callers(3);
  for (unsigned seed = 0; seed < callers.size(); ++seed) {
    callers[seed] = std::jthread([=, &harness]() mutable {
      Random random(seed);
      for (int k = 0; k < 5; ++k) {
        random.fill_integers(a);
        random.fill_integers(b);
        harness.run(3, {&a, &b, &out});
        expect_gemm(a, b, out);
      }
    });
  }
}

Tensor channels_last(const Sizes& sizes) {
  std::vector<int> order = in_order(sizes.size());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return {DType::F32, sizes, strides_for(sizes, order)};
}

/// A transposed convolution makes the same products, with the roles of image and result exchanged.
void expect_convolution(Tensor& image, Tensor& weight, Tensor& out, const node::Conv& conv) {
  Tensor expected = channels_last(out.layout.sizes);
  for_each_position(out.layout.sizes, [&](const Sizes& at) { *expected.at(at) = 0; });
  const Sizes& coarse = (conv.transposed ? image : out).layout.sizes;
  const Sizes& fine = (conv.transposed ? out : image).layout.sizes;
  const Sizes& filters = weight.layout.sizes;
  Sizes tap = filters;
  Sizes reached = fine;
  for_each_position(coarse, [&](const Sizes& at) {
    for_each_position(Sizes(filters.begin() + 2, filters.end()), [&](const Sizes& offsets) {
      for (std::size_t k = 0; k < offsets.size(); ++k) {
        tap[k + 2] = offsets[k];
        reached[k + 2] =
            at[k + 2] * conv.stride[k] + offsets[k] * conv.dilation[k] - conv.padding[k];
        if (reached[k + 2] < 0 || reached[k + 2] >= fine[k + 2]) return;
      }
      tap[0] = at[1];
      reached[0] = at[0];
      for (tap[1] = 0; tap[1] < filters[1]; ++tap[1]) {
        reached[1] = at[1] / (filters[0] / conv.groups) * filters[1] + tap[1];
        *expected.at(conv.transposed ? reached : at) +=
            *image.at(conv.transposed ? at : reached) * *weight.at(tap);
      }
    });
  });
  for_each_position(out.layout.sizes, [&](const Sizes& at) {
    if (!testing::Test::HasFailure()) {
      ASSERT_EQ(*out.at(at), *expected.at(at));
    }
  });
}

void check_convolution(Random& random) {
  node::Conv conv;
  conv.groups = random.pick({1, 1, 2, 5});
  conv.transposed = random.one_in(3);
  const std::int64_t inputs = random.one_in(40) ? 0 : random.pick({1, 1, 3, 8});
  const std::int64_t outputs = random.pick({1, 1, 4, 17});
  const std::int64_t batch = random.one_in(40) ? 0 : random.pick({1, 2});
  Sizes image_sizes = {batch, inputs * conv.groups};
  Sizes out_sizes = {batch, outputs * conv.groups};
  Sizes filters = conv.transposed ? Sizes{image_sizes[1], outputs} : Sizes{out_sizes[1], inputs};
  const bool pointwise = random.one_in(5);
  const std::int64_t axes = random.pick({1, 2, 2, 3});
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t size = axes == 3 ? random.pick({1, 3, 4}) : random.pick({1, 2, 5, 9});
    const std::int64_t taps = pointwise ? 1 : random.pick({1, 2, 3});
    const std::int64_t stride = pointwise ? 1 : random.pick({1, 1, 2, 3});
    const std::int64_t padding = pointwise ? 0 : random.pick({0, 0, 1, 1, 2, 4});
    const std::int64_t dilation = random.pick({1, 1, 1, 2});
    const std::int64_t extra = conv.transposed ? random() % stride : 0;
    const std::int64_t window = (taps - 1) * dilation + 1;
    const std::int64_t result = conv.transposed ? (size - 1) * stride + window - 2 * padding + extra
                                                : (size + 2 * padding - window + stride) / stride;
    if (result < 1) return;
    image_sizes.push_back(size);
    out_sizes.push_back(result);
    filters.push_back(taps);
    conv.stride.push_back(stride);
    conv.padding.push_back(padding);
    conv.dilation.push_back(dilation);
    conv.output_padding.push_back(extra);
  }
  Tensor image = channels_last(image_sizes);
  Tensor weight = random.one_in(2) ? dense(filters) : channels_last(filters);
  Tensor out = channels_last(out_sizes);
  SCOPED_TRACE(to_string(image.layout) + " by " + to_string(weight.layout) + " to " +
               testing::PrintToString(std::tuple(out_sizes, conv.stride, conv.padding,
                                                 conv.dilation, conv.groups, conv.transposed)));
  Harness harness;
  harness.prepare(conv_step(harness.ref(image), harness.ref(weight), harness.ref(out), conv));
  const int threads = random.threads();
  random.fill_integers(image);
  // The second call must see the changed weight.
  for (int call = 0; call < 2; ++call) {
    random.fill_integers(weight);
    ASSERT_NO_THROW(harness.run(threads));
  }
  expect_convolution(image, weight, out, conv);
}

void check_convolutions(int count, unsigned seed) {
  Random random(seed);
  for (int k = 0; k < count && !testing::Test::HasFailure(); ++k) check_convolution(random);
}

TEST(ConvStep, MatchesLoopsOnRandomSettings) { check_convolutions(200, 1); }
TEST(SlowConvStep, MatchesLoopsOnRandomSettings) { check_convolutions(3000, 2); }

}  // namespace
}  // namespace braze::codegen_cpu::library_test
