#include "tests/core/codegen_cpu/prelude_harness.h"

namespace braze::codegen_cpu::prelude_test {
namespace {

using PreludeMath = PerIsa;
BRAZE_FOR_EACH_ISA(PreludeMath);
using SlowPreludeMath = PerIsa;
BRAZE_FOR_EACH_ISA(SlowPreludeMath);

using Real = long double;

/// The bounds, in ULP, are those of docs/numerics.md.
struct Function {
  std::string text;
  Real (*reference)(Real, Real);
  double f32_bound;
  double f64_bound;
};

Real log_add_exp(Real a, Real b) {
  if (std::isinf(a) && a == b) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// glibc's powl takes an exponent of 2^63 for odd.
Real power(Real a, Real b) { return std::pow(std::abs(b) >= 0x1p53 ? std::abs(a) : a, b); }

#define UNARY(name) #name "(a)", [](Real a, Real) { return std::name(a); }
#define BINARY(name) #name "(a, b)", [](Real a, Real b) { return std::name(a, b); }

template <class T>
std::vector<Function> functions() {
  const auto sigmoid = [](Real a, Real) {
    return std::isinf(static_cast<T>(std::exp(-a))) ? 0 : 1 / (1 + std::exp(-a));
  };
  return {
      {UNARY(exp), 2, 1.5},
      {"exp_below(-abs(a))", [](Real a, Real) { return std::exp(-std::abs(a)); }, 2, 1.5},
      {UNARY(exp2), 1.5, 1.5},
      {UNARY(expm1), 2, 2.5},
      {UNARY(log), 1, 1},
      {UNARY(log2), 0.55, 0.55},
      {UNARY(log10), 0.55, 0.55},
      {UNARY(log1p), 1, 1},
      {"pow(a, b)", power, 0.55, 1.5},
      {"sigmoid(a)", sigmoid, 2.5, 2.5},
      {UNARY(tanh), 3, 3},
      {UNARY(erf), 2.5, 4},
      {UNARY(sin), 2, 2.5},
      {UNARY(cos), 2, 2.5},
      {UNARY(tan), 3.5, 4.5},
      {UNARY(asin), 0.55, 3.5},
      {UNARY(acos), 0.55, 3.5},
      {UNARY(atan), 0.55, 3},
      {BINARY(atan2), 0.55, 3},
      {UNARY(sinh), 0.55, 3},
      {UNARY(cosh), 0.55, 2},
      {UNARY(asinh), 0.55, 2},
      {UNARY(acosh), 0.55, 2.5},
      {UNARY(atanh), 2, 2},
      {BINARY(hypot), 0.55, 1.5},
      {UNARY(erfc), 6, 6},
      {"lgamma(abs(a))", [](Real a, Real) { return std::lgamma(std::abs(a)); }, 8, 8},
  };
}

/// Infinite where the result is of the wrong kind: NaN, infinity and the sign of zero must match.
template <class T>
double ulp_error(T got, Real exact) {
  using Limits = std::numeric_limits<T>;
  const T nearest = static_cast<T>(exact);
  if (!std::isfinite(got) || !std::isfinite(nearest) || exact == 0 || (got == 0 && nearest == 0)) {
    return same(got, nearest) ? 0 : INFINITY;
  }
  const int exponent = std::max(std::ilogb(exact) + 1, Limits::min_exponent);
  return std::ldexp(std::abs(got - exact), Limits::digits - exponent);
}

template <class T>
void expect_accurate(Isa isa, const Operands<T>& in) {
  std::vector<std::string> texts;
  for (const Function& function : functions<T>()) texts.push_back(function.text);
  const Expressions<T> expressions(isa, texts);
  for (const Function& function : functions<T>()) {
    const std::vector<T> got = expressions.evaluate(function.text, in);
    double worst = 0;
    std::size_t at = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double error = ulp_error(got[i], function.reference(in.a[i], in.b[i]));
      if (error > worst) worst = error, at = i;
    }
    EXPECT_LE(worst, sizeof(T) == 4 ? function.f32_bound : function.f64_bound)
        << fmt::format("{} is {} for {} a = {}, b = {}", function.text, got[at], type_name<T>(),
                       in.a[at], in.b[at]);
  }
}

TEST_P(PreludeMath, Float32IsWithinBounds) {
  expect_accurate(GetParam(), sample_operands<float>(20'000));
}
TEST_P(PreludeMath, Float64IsWithinBounds) {
  expect_accurate(GetParam(), sample_operands<double>(20'000));
}
TEST_P(SlowPreludeMath, Float32IsWithinBounds) {
  Operands<float> in = sample_operands<float>(200'000);
  for (std::uint32_t step = 0; step < 1U << 19; ++step) {
    in.a.push_back(std::bit_cast<float>(step * 8191));
    in.b.push_back(in.b[step]);
  }
  expect_accurate(GetParam(), in);
}

TEST_P(SlowPreludeMath, Float64IsWithinBounds) {
  expect_accurate(GetParam(), sample_operands<double>(400'000));
}

template <class T>
void expect_exact_where_programs_rely_on_it(Isa isa) {
  const Expressions<T> expressions(
      isa, {"pow(a, b)", "log10(pow(a, b))", "log2(exp2(b))", "exp(a - a)", "erf(a)", "tanh(a)",
            "sigmoid(a * a)", "sigmoid(a - a)", "erfc(a - a)", "cosh(a - a)",
            "hypot(3 * b, 4 * b) / 5", "lgamma(a / 5) + lgamma(a / 10)"});
  Operands<T> in = {std::vector<T>(16, 10), {}};
  for (int i = 0; i < 16; ++i) in.b.push_back(i % 11);
  expressions.expect("pow(a, b)", in, [](double a, double b) { return std::pow(a, b); });
  for (const char* text : {"log10(pow(a, b))", "log2(exp2(b))", "hypot(3 * b, 4 * b) / 5"}) {
    expressions.expect(text, in, [](T, T b) { return b; });
  }
  for (const char* text :
       {"exp(a - a)", "erf(a)", "sigmoid(a * a)", "erfc(a - a)", "cosh(a - a)"}) {
    expressions.expect(text, in, [](T, T) { return 1; });
  }
  if (sizeof(T) == 4) expressions.expect("tanh(a)", in, [](T, T) { return 1; });
  expressions.expect("sigmoid(a - a)", in, [](T, T) { return 0.5; });
  expressions.expect("lgamma(a / 5) + lgamma(a / 10)", in, [](T, T) { return 0; });
}

TEST_P(PreludeMath, IsExactWhereProgramsRelyOnIt) {
  expect_exact_where_programs_rely_on_it<float>(GetParam());
  expect_exact_where_programs_rely_on_it<double>(GetParam());
}

template <class T>
void expect_small_error_in_reflected_lgamma(Isa isa) {
  const Operands<T> in = sample_operands<T>(20'000);
  const std::string text = "lgamma(-abs(a))";
  const std::vector<T> got = Expressions<T>(isa, {text}).evaluate(text, in);
  for (std::size_t i = 0; i < got.size(); ++i) {
    const Real exact = std::lgamma(-std::abs(Real{in.a[i]}));
    // Its terms can cancel, so its error is measured against at least 1.
    const Real bound = 16 * std::numeric_limits<T>::epsilon() * std::max(Real{1}, std::abs(exact));
    ASSERT_TRUE(same(got[i], static_cast<T>(exact)) || std::abs(got[i] - exact) <= bound)
        << in.a[i];
  }
}

TEST_P(PreludeMath, LgammaOfANegativeNumberHasASmallAbsoluteError) {
  expect_small_error_in_reflected_lgamma<float>(GetParam());
  expect_small_error_in_reflected_lgamma<double>(GetParam());
}

TEST_P(PreludeMath, SinAndCosAreAccurateNearTheirZeros) {
  const Expressions<float> expressions(GetParam(), {"sin(a)", "cos(a)"});
  Operands<float> in;
  for (int turns = 0; turns < 96'000; ++turns) in.a.push_back(turns * std::acos(0.0L));
  in.b = in.a;
  const std::vector<float> sines = expressions.evaluate("sin(a)", in);
  const std::vector<float> cosines = expressions.evaluate("cos(a)", in);
  for (std::size_t i = 0; i < in.a.size(); ++i) {
    ASSERT_LE(ulp_error(sines[i], std::sin(Real{in.a[i]})), 2) << in.a[i];
    ASSERT_LE(ulp_error(cosines[i], std::cos(Real{in.a[i]})), 2) << in.a[i];
  }
}

TEST_P(PreludeMath, NormalCdfHasASmallAbsoluteError) {
  Operands<float> in = sample_operands<float>(5000);
  for (int step = -20'000; step < 20'000; ++step) in.a.push_back(step / 1024.0F);
  in.b = in.a;
  const std::string text = "normal_cdf(a)";
  const std::vector<float> got = Expressions<float>(GetParam(), {text}).evaluate(text, in);
  for (std::size_t i = 0; i < got.size(); ++i) {
    const Real exact = std::erfc(-in.a[i] / std::sqrt(2.0L)) / 2;
    const double bound = std::abs(in.a[i]) > 14 ? 1e-44 : 1.2e-7;
    ASSERT_TRUE(std::isnan(in.a[i]) ? std::isnan(got[i]) : std::abs(got[i] - exact) <= bound)
        << in.a[i];
  }
}

TEST_P(PreludeMath, LogAddExpIsCloseToTheLargerOperand) {
  const Operands<float> in = sample_operands<float>(5000);
  const std::string text = "log_add_exp(a, b)";
  const std::vector<float> got = Expressions<float>(GetParam(), {text}).evaluate(text, in);
  for (std::size_t i = 0; i < got.size(); ++i) {
    const float exact = log_add_exp(in.a[i], in.b[i]);
    // The sum can cancel, so its error is measured against at least 1.
    ASSERT_TRUE(same(got[i], exact) ||
                std::abs(got[i] - exact) <= 0x1p-22 * std::max(1.0F, std::abs(exact)))
        << in.a[i] << ", " << in.b[i];
  }
}

}  // namespace
}  // namespace braze::codegen_cpu::prelude_test
