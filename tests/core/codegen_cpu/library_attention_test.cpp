#include <algorithm>
#include <limits>
#include <optional>

#include "tests/core/codegen_cpu/library_harness.h"

namespace braze::codegen_cpu::library_test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Tensor random_heads(const Sizes& sizes, Random& random) {
  const std::vector<int> order = random.one_in(2) ? in_order(4) : std::vector{0, 2, 1, 3};
  Tensor tensor(DType::F32, sizes, strides_for(sizes, order, random.one_in(3) ? 5 : 0));
  std::uniform_real_distribution<float> uniform(-1, 1);
  for_each_position(sizes, [&](const Sizes& at) { *tensor.at(at) = uniform(random); });
  return tensor;
}

struct Shape {
  std::int64_t batch, heads, groups, queries, keys, key_size, value_size;
};

struct Problem {
  Problem(const Shape& s, Random& random)
      : shape(s),
        q(random_heads({s.batch, s.heads, s.queries, s.key_size}, random)),
        k(random_heads({s.batch, s.groups, s.keys, s.key_size}, random)),
        v(random_heads({s.batch, s.groups, s.keys, s.value_size}, random)),
        out(random_heads({s.batch, s.heads, s.queries, s.value_size}, random)) {}

  /// Some rows hide all keys, and some all but the last few.
  void add_random_mask(DType dtype, Random& random) {
    const Sizes sizes = {shape.batch, shape.heads, shape.queries, shape.keys};
    Sizes strides = strides_for(sizes, in_order(4));
    for (std::int64_t& stride : strides) stride = random.one_in(3) ? 0 : stride;
    mask.emplace(dtype, sizes, strides);
    std::int64_t hidden_before = 0;
    for_each_position(sizes, [&](const Sizes& at) {
      if (at[3] == 0) hidden_before = random.pick({0, 0, 0, shape.keys - 3, shape.keys});
      const bool hidden = at[3] < hidden_before || random.one_in(4);
      if (dtype == DType::Bool) {
        *mask->at<bool>(at) = !hidden;
      } else {
        *mask->at(at) = hidden ? -kInfinity : static_cast<float>(random() % 16) / 4;
      }
    });
  }

  std::vector<double> expected_row(std::int64_t b, std::int64_t h, std::int64_t query) {
    const std::int64_t g = h / (shape.heads / shape.groups);
    std::vector<double> scores(settings.causal ? std::min(shape.keys, query + 1) : shape.keys);
    const float* own = q.at({b, h, query, 0});
    double peak = -kInfinity;
    for (std::int64_t s = 0; s < std::ssize(scores); ++s) {
      scores[s] =
          settings.scale * std::inner_product(own, own + shape.key_size, k.at({b, g, s, 0}), 0.0);
      if (mask && mask->layout.dtype == DType::Bool) {
        scores[s] += *mask->at<bool>({b, h, query, s}) ? 0 : -kInfinity;
      } else if (mask) {
        scores[s] += *mask->at({b, h, query, s});
      }
      if (scores[s] > peak || std::isnan(scores[s])) peak = scores[s];
    }
    std::vector<double> row(shape.value_size, 0);
    if (peak == -kInfinity) return row;
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - peak);
    double* sums = row.data();
    for (std::int64_t s = 0; s < std::ssize(scores); ++s) {
      const float* value = v.at({b, g, s, 0});
      const double weight = scores[s] / total;
      for (std::int64_t e = 0; e < shape.value_size; ++e) sums[e] += weight * value[e];
    }
    return row;
  }

  /// Runs every ISA that the host has.
  void check(int threads) {
    SCOPED_TRACE(to_string(q.layout) + ", " + to_string(v.layout) +
                 (mask ? ", mask " + to_string(mask->layout) : "") +
                 (settings.causal ? ", causal" : ""));
    const Sizes rows = {shape.batch, shape.heads, shape.queries};
    std::vector<double> expected;
    for_each_position(rows, [&](const Sizes& at) {
      std::ranges::copy(expected_row(at[0], at[1], at[2]), std::back_inserter(expected));
    });
    for (const Isa isa : kAllIsas) {
      if (!host_supports(isa)) continue;
      Tensor result = out;
      Harness harness;
      AttentionCall call{
          settings, {harness.ref(q), harness.ref(k), harness.ref(v)}, {harness.ref(result)}};
      if (mask) call.arguments.push_back(harness.ref(*mask));
      harness.prepare(attention_step(call, isa));
      harness.run(threads);
      auto next = expected.begin();
      int wrong = 0;
      for_each_position(out.layout.sizes, [&](const Sizes& at) {
        const double wanted = *next++;
        const float got = std::exchange(*result.at(at), *out.at(at));
        wrong += std::isnan(wanted) ? !std::isnan(got) : !(std::abs(got - wanted) < 5e-6);
      });
      EXPECT_EQ(wrong, 0) << name(isa);
      EXPECT_TRUE(result.bytes == out.bytes) << name(isa) << " wrote between the rows";
    }
  }

  Shape shape;
  Tensor q, k, v, out;
  std::optional<Tensor> mask;
  StandardAttention settings{.scale = 0.5};
};

void check_random_problems(int count, unsigned seed) {
  Random random(seed);
  for (int n = 0; n < count && !testing::Test::HasFailure(); ++n) {
    const auto pick = [&](const Sizes& sizes) {
      return random.one_in(40) ? 0 : random.pick(sizes);
    };
    const std::int64_t groups = random.pick({1, 1, 2});
    Problem problem({pick({1, 1, 2}), groups * random.pick({1, 1, 3}), groups,
                     pick({1, 1, 2, 5, 7, 16, 19, 41, 64, 131}), pick({1, 3, 16, 37, 97, 200, 270}),
                     pick({1, 3, 8, 21, 64}), pick({1, 5, 16, 35, 64, 150})},
                    random);
    problem.settings.causal = random.one_in(3);
    if (!random.one_in(3)) {
      problem.add_random_mask(random.one_in(2) ? DType::Bool : DType::F32, random);
    }
    problem.check(random.threads());
  }
}

/// The gradients of q, k and v, by way of the forward step's statistics.
std::vector<Tensor> gradients_of(Problem& p, Tensor& of_result, Isa isa, Random& random) {
  const Shape& s = p.shape;
  const auto run = [&](bool gradient, std::vector<Tensor*> arguments,
                       const std::vector<Tensor*>& results) {
    Harness harness;
    AttentionCall call{p.settings, {}, {}};
    call.settings.gradient = gradient;
    if (p.mask) arguments.push_back(&*p.mask);
    for (Tensor* tensor : arguments) call.arguments.push_back(harness.ref(*tensor));
    for (Tensor* tensor : results) call.results.push_back(harness.ref(*tensor));
    harness.prepare(attention_step(call, isa));
    harness.run(3);
  };
  Tensor statistics = random_heads({s.batch, s.heads, s.queries, 3}, random);
  run(false, {&p.q, &p.k, &p.v}, {&p.out, &statistics});
  for_each_position({s.batch, s.heads, s.queries}, [&](const Sizes& at) {
    const float* row = p.out.at({at[0], at[1], at[2], 0});
    *statistics.at({at[0], at[1], at[2], 2}) =
        std::inner_product(row, row + s.value_size, of_result.at({at[0], at[1], at[2], 0}), 0.0F);
  });
  std::vector<Tensor> gradients;
  for (const Tensor* x : {&p.q, &p.k, &p.v})
    gradients.push_back(random_heads(x->layout.sizes, random));
  run(true, {&p.q, &p.k, &p.v, &of_result, &statistics},
      {gradients.data(), &gradients[1], &gradients[2]});
  return gradients;
}

TEST(AttentionStep, GradientsGiveTheSlopeInARandomDirection) {
  Random random(3);
  for (const Shape& shape : {Shape{1, 2, 2, 53, 141, 21, 5}, Shape{2, 1, 1, 131, 270, 3, 35}}) {
    Problem problem(shape, random);
    problem.settings.causal = shape.batch == 2;
    problem.add_random_mask(DType::F32, random);
    Tensor of_result = random_heads(problem.out.layout.sizes, random);
    const auto loss = [&] {
      double sum = 0;
      for_each_position({shape.batch, shape.heads, shape.queries}, [&](const Sizes& at) {
        const std::vector<double> row = problem.expected_row(at[0], at[1], at[2]);
        sum +=
            std::inner_product(row.begin(), row.end(), of_result.at({at[0], at[1], at[2], 0}), 0.0);
      });
      return sum;
    };
    int k = 0;
    for (Tensor* x : {&problem.q, &problem.k, &problem.v}) {
      constexpr float kStep = 1.0F / 256;
      Tensor direction = random_heads(x->layout.sizes, random);
      const auto loss_after = [&](float step) {
        for_each_position(x->layout.sizes,
                          [&](const Sizes& at) { *x->at(at) += step * *direction.at(at); });
        return loss();
      };
      const double above = loss_after(kStep);
      const double slope = (above - loss_after(-2 * kStep)) / (2 * kStep);
      loss_after(kStep);
      for (const Isa isa : kAllIsas) {
        if (!host_supports(isa)) continue;
        Tensor gradient = gradients_of(problem, of_result, isa, random)[k];
        double found = 0;
        for_each_position(x->layout.sizes,
                          [&](const Sizes& at) { found += *gradient.at(at) * *direction.at(at); });
        EXPECT_NEAR(found, slope, 1e-3) << name(isa) << ", gradient " << k;
      }
      ++k;
    }
  }
}

TEST(AttentionStep, MatchesASoftmaxInDouble) { check_random_problems(100, 1); }
TEST(SlowAttentionStep, MatchesASoftmaxInDouble) { check_random_problems(1000, 2); }

TEST(AttentionStep, NanAndInfinitySpoilOnlyTheRowsThatMeetThem) {
  Random random(3);
  for (const std::int64_t queries : {1, 40}) {
    Problem problem({1, 5, 5, queries, 300, 8, 8}, random);
    problem.mask.emplace(DType::F32, Sizes{1, 5, queries, 300}, Sizes{0, 300, 0, 1});
    for_each_position({1, 5, 1, 300}, [&](const Sizes& at) { *problem.mask->at(at) = 0; });
    *problem.q.at({0, 0, 0, 1}) = kNan;
    *problem.k.at({0, 1, 2, 1}) = kNan;
    *problem.mask->at({0, 1, 0, 2}) = -kInfinity;
    *problem.v.at({0, 2, 150, 1}) = kNan;
    *problem.mask->at({0, 3, 0, 7}) = kInfinity;
    problem.check(1);
  }
}

TEST(AttentionStep, AFiniteMaskOnAllKeysGivesTheirMean) {
  Random random(4);
  for (const std::int64_t queries : {1, 40}) {
    Problem problem({1, 1, 1, queries, 300, 8, 8}, random);
    problem.mask.emplace(DType::F32, Sizes{1, 1, queries, 300}, Sizes{0, 0, 0, 0});
    *problem.mask->at({0, 0, 0, 0}) = std::numeric_limits<float>::lowest();
    problem.check(1);
  }
}

TEST(AttentionStep, ScratchDoesNotGrowWithLength) {
  const auto scratch_bytes = [](std::int64_t length) {
    const TensorRef ref{0, 0, {DType::F32, {1, 1, length, 64}}, {0, 0, 64, 1}};
    const auto step = attention_step({{}, {ref, ref, ref}, {ref}}, host_isa());
    return step({}, 1).work.scratch_bytes;
  };
  EXPECT_EQ(scratch_bytes(8192), scratch_bytes(512));
}

}  // namespace
}  // namespace braze::codegen_cpu::library_test
