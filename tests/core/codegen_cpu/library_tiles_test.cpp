#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "codegen_cpu/library/gemm/problem.h"
#include "tests/core/codegen_cpu/instruction_models.h"
#include "tests/core/codegen_cpu/library_harness.h"

namespace braze::codegen_cpu::library_test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// `value` fits the dtype exactly.
void set(Tensor& tensor, const Sizes& at, float value) {
  switch (tensor.layout.dtype) {
    case DType::F32:
      *tensor.at(at) = value;
      break;
    case DType::F16:
      *tensor.at<_Float16>(at) = static_cast<_Float16>(value);
      break;
    case DType::BF16:
      *tensor.at<std::uint16_t>(at) = std::bit_cast<std::uint32_t>(value) >> 16;
      break;
    default:
      *tensor.at<std::uint8_t>(at) = static_cast<std::uint8_t>(static_cast<int>(value));
  }
}

double get(Tensor& tensor, const Sizes& at) {
  switch (tensor.layout.dtype) {
    case DType::F32:
      return *tensor.at(at);
    case DType::F16:
      return static_cast<float>(*tensor.at<_Float16>(at));
    case DType::BF16:
      return std::bit_cast<float>(std::uint32_t{*tensor.at<std::uint16_t>(at)} << 16);
    case DType::I32:
      return *tensor.at<std::int32_t>(at);
    case DType::I8:
      return *tensor.at<std::int8_t>(at);
    default:
      return *tensor.at<std::uint8_t>(at);
  }
}

Tensor drawn(DType dtype, const Sizes& sizes, const std::vector<int>& order, int slack,
             const auto& draw) {
  Tensor tensor(dtype, sizes, strides_for(sizes, order, slack));
  for_each_position(sizes, [&](const Sizes& at) { set(tensor, at, static_cast<float>(draw())); });
  return tensor;
}

/// Full of NaNs, and ending where the kernel has to stop.
struct Scratch {
  explicit Scratch(std::size_t bytes) : memory(bytes, std::byte{0xff}) {}
  std::vector<std::byte> memory;
};

/// A matmul, or a convolution with channels-last images.
struct Problem {
  Tensor left, right, out;
  std::optional<node::Conv> conv = {};
  std::vector<std::int32_t> zeros = {};

  /// In two regions, with a random blocking.
  void run(const TileVariant& variant, const GemmKernel& kernel, Random& random) {
    const auto ref = [](const Tensor& tensor) {
      const auto& [dtype, sizes, strides] = tensor.layout;
      return TensorRef{
          0, 0, {dtype, {sizes.begin(), sizes.end()}}, {strides.begin(), strides.end()}};
    };
    const GemmProblem problem({conv,
                               ref(left),
                               ref(right),
                               ref(out),
                               {},
                               plain_format(right.layout.dtype),
                               false,
                               static_cast<int>(kernel.terms)},
                              {});
    Gemm gemm = problem.gemm;
    gemm.left = left.at<void>({});
    gemm.right = right.at<void>({});
    gemm.right_zeros = zeros.empty() ? nullptr : zeros.data();
    gemm.plain = variant.plain;
    gemm.context = &out;
    gemm.finish = [](const void* context, const Region& region, const void* sums,
                     std::int64_t stride) {
      Tensor& to = *const_cast<Tensor*>(static_cast<const Tensor*>(context));
      for (std::int64_t row = region.row_begin; row < region.row_end; ++row) {
        std::memcpy(to.at({}) + (row * to.layout.sizes[1]) + region.column_begin,
                    static_cast<const float*>(sums) + ((row - region.row_begin) * stride),
                    (region.column_end - region.column_begin) * sizeof(float));
      }
    };
    const std::int64_t steps = divide_up(gemm.taps * gemm.channels, kernel.step_depth);
    const std::int64_t width = kernel.panel * random.pick({1, 2, 8});
    const std::int64_t at_once = std::min(steps, random.pick({1, 2, steps, steps}));
    const Blocking blocking{GemmMethod::Tiles, at_once * kernel.step_depth, width,
                            kernel.strip * random.pick({1, 3}),
                            width * random.pick({at_once < steps ? 1 : 0, 1, 4})};
    Scratch packed(problem.packed_floats(GemmMethod::Tiles, kernel) * sizeof(float));
    if (random.one_in(2)) {
      for (std::int64_t column = 0; column < gemm.columns; column += kernel.panel)
        kernel.pack(gemm, blocking, column, packed.memory.data());
      gemm.packed = packed.memory.data();
    }
    Scratch scratch(kernel.scratch_bytes(gemm, blocking));
    const std::int64_t cut = gemm.columns > kernel.panel ? random.pick({0, kernel.panel}) : 0;
    if (cut > 0) kernel.run(gemm, blocking, {0, problem.rows, 0, cut}, scratch.memory.data());
    kernel.run(gemm, blocking, {0, problem.rows, cut, gemm.columns}, scratch.memory.data());
  }

  /// Calls `add` with the two factors of each product in one result.
  void for_each_product(const Sizes& at, const auto& add) {
    const double zero = zeros.empty() ? 0 : zeros[at[1]];
    if (!conv) {
      for (std::int64_t k = 0; k < left.layout.sizes[1]; ++k)
        add(get(left, {at[0], k}), get(right, {k, at[1]}) - zero);
      return;
    }
    const Sizes& image = left.layout.sizes;
    for_each_position(
        {image[1], right.layout.sizes[2], right.layout.sizes[3]}, [&](const Sizes& tap) {
          Sizes pixel = {at[0], tap[0], 0, 0};
          bool is_inside = true;
          for (int axis = 0; axis < 2; ++axis) {
            pixel[axis + 2] = (at[axis + 2] * conv->stride[axis]) +
                              (tap[axis + 1] * conv->dilation[axis]) - conv->padding[axis];
            is_inside &= pixel[axis + 2] >= 0 && pixel[axis + 2] < image[axis + 2];
          }
          add(is_inside ? get(left, pixel) : conv->fill,
              get(right, {at[1], tap[0], tap[1], tap[2]}) - zero);
        });
  }

  /// The largest error, as a share of the sum of the products' magnitudes.
  double error() {
    double worst = 0;
    for_each_position(out.layout.sizes, [&](const Sizes& at) {
      double sum = 0;
      double size = 0;
      for_each_product(at, [&](double a, double b) {
        sum += a * b;
        size += std::abs(a * b);
      });
      const double got = get(out, at);
      if (got == sum || (std::isnan(got) && std::isnan(sum))) return;
      const double share = std::abs(got - sum) / size;
      worst = std::isnan(share) ? kInfinity : std::max(worst, share);
    });
    return worst;
  }
};

Problem random_problem(DType left, DType right, Random& random, const auto& draw) {
  const DType sums = left == DType::U8 ? DType::I32 : DType::F32;
  const std::int64_t columns = random.pick({1, 17, 40, 70});
  if (random.one_in(2)) {
    const std::int64_t rows = random.pick({1, 9, 33});
    const std::int64_t depth = random.pick({1, 7, 64, 135});
    const auto order = [&] { return random.one_in(2) ? std::vector{0, 1} : std::vector{1, 0}; };
    return {drawn(left, {rows, depth}, order(), 3, draw),
            drawn(right, {depth, columns}, order(), 1, draw),
            {sums, {rows, columns}, {columns, 1}}};
  }
  node::Conv conv;
  conv.fill = left == DType::U8 ? 7 : 0;
  const std::int64_t channels = random.pick({2, 3, 20});
  Sizes image = {random.pick({1, 2}), channels};
  Sizes filters = {columns, channels};
  Sizes result = {image[0], columns};
  for (int axis = 0; axis < 2; ++axis) {
    conv.stride.push_back(random.pick({1, 2}));
    conv.padding.push_back(random.pick({0, 1}));
    conv.dilation.push_back(random.pick({1, 1, 2}));
    filters.push_back(random.pick({1, 2, 3}));
    const std::int64_t window = ((filters.back() - 1) * conv.dilation[axis]) + 1;
    image.push_back(window + random.pick({0, 2}));
    result.push_back(((image.back() + (2 * conv.padding[axis]) - window) / conv.stride[axis]) + 1);
  }
  const std::vector last = {0, 2, 3, 1};
  return {drawn(left, image, last, 0, draw),
          drawn(right, filters, random.one_in(2) ? last : in_order(4), 0, draw),
          {sums, result, strides_for(result, last)},
          conv};
}

void check_exact_sums(int count, unsigned seed) {
  for (const TileVariant& variant : tile_variants()) {
    const auto& [int8, bfloat16, float16, float32, attention, quantized] = *variant.kernels;
    const struct {
      const GemmKernel& kernel;
      DType left, right;
    } formats[] = {{int8, DType::U8, DType::I8},         {bfloat16, DType::BF16, DType::BF16},
                   {bfloat16, DType::BF16, DType::F32},  {float16, DType::F16, DType::F16},
                   {float32[0], DType::F32, DType::F32}, {float32[1], DType::F32, DType::F32},
                   {float32[2], DType::F32, DType::F32}};
    Random random(seed);
    for (int k = 0; k < count; ++k) {
      const auto& [kernel, left, right] = formats[k % std::size(formats)];
      if (kernel.run == nullptr || (left == DType::F16 && !variant.has_float16)) continue;
      const auto draw = [&] { return static_cast<int>(random() % 256) - 128; };
      Problem problem = random_problem(left, right, random, draw);
      if (left == DType::U8 && random.one_in(2))
        std::generate_n(std::back_inserter(problem.zeros), problem.out.layout.sizes[1], draw);
      problem.run(variant, kernel, random);
      ASSERT_EQ(problem.error(), 0)
          << variant.name << ", case " << k << ": " << to_string(problem.left.layout) << " by "
          << to_string(problem.right.layout);
    }
  }
}

TEST(TileGemm, SumsWholeNumbersExactly) { check_exact_sums(70, 1); }
TEST(SlowTileGemm, SumsWholeNumbersExactly) { check_exact_sums(700, 2); }

/// The largest error in a few problems whose operands are scaled, and then changed by `spoil`.
double split_error(const TileVariant& variant, int terms, float left_scale, float right_scale,
                   const auto& spoil) {
  Random random(3);
  std::uniform_real_distribution<float> uniform(1, 2);
  double worst = 0;
  for (int k = 0; k < 6; ++k) {
    Problem problem = random_problem(DType::F32, DType::F32, random, [&] {
      return random.one_in(2) ? uniform(random) : -uniform(random);
    });
    for (const auto& [tensor, scale] :
         {std::pair(&problem.left, left_scale), std::pair(&problem.right, right_scale)})
      for_each_position(tensor->layout.sizes, [&](const Sizes& at) { *tensor->at(at) *= scale; });
    spoil(*problem.left.at({}));
    problem.run(variant, variant.kernels->float32[terms - 1], random);
    worst = std::max(worst, problem.error());
  }
  return worst;
}

TEST(TileGemm, EachTermOfAFloatAddsEightBits) {
  for (const TileVariant& variant : tile_variants()) {
    for (const auto& [terms, bound] : {std::pair(1, 0x1p-7), {2, 0x1p-14}, {3, 0x1p-22}}) {
      if (variant.kernels->float32[terms - 1].run == nullptr) continue;
      const double error = split_error(variant, terms, 1, 1, [](float&) {});
      EXPECT_LT(error, bound) << variant.name;
      EXPECT_GT(error, bound / 256) << variant.name;
    }
  }
}

TEST(TileGemm, SplitFloatsKeepTheirWholeRange) {
  for (const TileVariant& variant : tile_variants()) {
    if (variant.kernels->float32[2].run == nullptr) continue;
    for (const auto& [left, right] : {std::pair(0x1p-140F, 0x1p60F),
                                      {0x1p-60F, 0x1p-55F},
                                      {0x1p126F, 0x1p-30F},
                                      {0x1p50F, 0x1p50F}})
      EXPECT_LT(split_error(variant, 3, left, right, [](float&) {}), 0x1p-21)
          << variant.name << " " << left;
    for (const float special :
         {kInfinity, -kInfinity, std::nanf(""), std::bit_cast<float>(0x7fffffff)})
      EXPECT_LT(split_error(variant, 3, 1, 1, [&](float& x) { x = special; }), 0x1p-21)
          << variant.name << " " << special;
  }
}

void check_attention(const TileVariant& variant, Random& random) {
  const std::int64_t queries = random.pick({1, 19, 70});
  const std::int64_t keys = random.pick({0, 1, 37, 300});
  const std::int64_t key_size = random.pick({3, 40});
  const std::int64_t value_size = random.pick({1, 21, 64});
  const auto draw = [&] { return (static_cast<float>(random() % 65) - 32) / 16; };
  const auto rows = [&](std::int64_t count, std::int64_t size) {
    return drawn(DType::BF16, {count, size}, {0, 1}, 2, draw);
  };
  Tensor q = rows(queries, key_size);
  Tensor k = rows(keys, key_size);
  Tensor v = rows(keys, value_size);
  Tensor out = rows(queries, value_size);
  Tensor before = out;
  Tensor mask = drawn(DType::F32, {queries, keys}, {0, 1}, 0,
                      [&] { return random.one_in(3) ? -kInfinity : draw(); });
  const AttentionBlockOf<bz::bf16> block{{.mask = random.one_in(2) ? mask.at({}) : nullptr,
                                          .q_stride = key_size + 2,
                                          .k_stride = key_size + 2,
                                          .v_stride = value_size + 2,
                                          .out_stride = value_size + 2,
                                          .mask_query_stride = keys,
                                          .mask_key_stride = 1,
                                          .first_query = random.pick({0, 250}),
                                          .queries = queries,
                                          .keys = keys,
                                          .key_size = key_size,
                                          .value_size = value_size,
                                          .scale = static_cast<double>(random.pick({-1, 1, 8})) / 4,
                                          .fill = 0,
                                          .causal = random.one_in(3),
                                          .plain_softmax = false,
                                          .fills = false},
                                         q.at<bz::bf16>({}),
                                         k.at<bz::bf16>({}),
                                         v.at<bz::bf16>({}),
                                         out.at<bz::bf16>({})};
  const TileAttentionKernel& kernel = variant.kernels->attention;
  kernel.run(block, random.one_in(2) ? &block : nullptr,
             Scratch(kernel.scratch_bytes(key_size, value_size)).memory.data());

  for (std::int64_t query = 0; query < queries; ++query) {
    std::vector<double> weights(block.causal ? std::min(keys, block.first_query + query + 1)
                                             : keys);
    for (std::int64_t key = 0; key < std::ssize(weights); ++key) {
      double score = block.mask != nullptr ? get(mask, {query, key}) : 0;
      for (std::int64_t e = 0; e < key_size; ++e)
        score += block.scale * get(q, {query, e}) * get(k, {key, e});
      weights[key] = std::exp(score);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (std::int64_t e = 0; e < value_size; ++e) {
      double sum = 0;
      for (std::int64_t key = 0; key < std::ssize(weights); ++key)
        sum += weights[key] * get(v, {key, e});
      // Values reach 2, and both the weights and the result are rounded to eight bits.
      ASSERT_NEAR(get(out, {query, e}), total > 0 ? sum / total : 0, 0x1p-6)
          << variant.name << ": " << queries << " x " << keys;
      *out.at<std::uint16_t>({query, e}) = *before.at<std::uint16_t>({query, e});
    }
  }
  EXPECT_TRUE(out.bytes == before.bytes) << variant.name << " wrote between the rows";
}

TEST(TileAttention, MatchesLoops) {
  for (const TileVariant& variant : tile_variants()) {
    Random random(4);
    for (int k = 0; k < 30 && !HasFailure(); ++k) check_attention(variant, random);
  }
}

}  // namespace
}  // namespace braze::codegen_cpu::library_test
