#include <set>

#include "tests/core/codegen_cpu/prelude_harness.h"

namespace braze::codegen_cpu::prelude_test {
namespace {

using PreludeExact = PerIsa;
BRAZE_FOR_EACH_ISA(PreludeExact);

/// An expression and its value, which is computed in the type Wide.
template <class Wide>
struct Case {
  std::string text;
  Wide (*reference)(Wide, Wide);
};

#define CASE(text, value) \
  {text, []([[maybe_unused]] Wide a, [[maybe_unused]] Wide b) -> Wide { return value; }}

template <class T, class Wide>
void expect_cases(Isa isa, std::vector<Case<Wide>> cases) {
  const std::vector<Case<Wide>> common = {
      CASE("add(a, b)", a + b),
      CASE("sub(a, b)", a - b),
      CASE("neg(a)", -a),
      CASE("maximum(a, b)", std::isnan(static_cast<double>(b)) ? b : std::max(a, b)),
      CASE("minimum(a, b)", std::isnan(static_cast<double>(b)) ? b : std::min(a, b)),
      CASE("cast<T>(eq(a, b))", a == b),
      CASE("cast<T>(ne(a, b))", a != b),
      CASE("cast<T>(bit_xor(le(a, b), constant<u8, N>(1)))", !(a <= b)),
      CASE("where(lt(a, b), b, a)", a < b ? b : a),
  };
  cases.insert(cases.end(), common.begin(), common.end());
  std::vector<std::string> texts(cases.size());
  std::ranges::transform(cases, texts.begin(), &Case<Wide>::text);
  const Expressions<T> expressions(isa, texts);
  const Operands<T> in = sample_operands<T>(4000);
  for (const Case<Wide>& each : cases) expressions.expect(each.text, in, each.reference);
}

using Integer = __int128;

Integer floor_quotient(Integer a, Integer b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

std::uint64_t wrapping_power(Integer base, Integer exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? wrapping_power(base, -exponent) : 0;
  if (exponent == 0) return 1;
  const std::uint64_t root = wrapping_power(base, exponent / 2);
  return root * root * static_cast<std::uint64_t>(exponent % 2 == 1 ? base : 1);
}

template <class T>
void expect_integer_ops(Isa isa) {
  using Wide = Integer;
  constexpr int kBits = 8 * sizeof(T);
  expect_cases<T, Wide>(
      isa, {
               CASE("mul(a, b)", static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b)),
               CASE("abs(a)", a < 0 ? -a : a),
               CASE("trunc_divide(a, b)", b == 0 ? 0 : a / b),
               CASE("fmod(a, b)", b == 0 ? 0 : a % b),
               CASE("floor_divide(a, b)", floor_quotient(a, b)),
               CASE("floor_divide(a, constant<T, N>(7))", floor_quotient(a, 7)),
               CASE("floor_divide(a, constant<T, N>(0))", 0),
               CASE("remainder(a, b)", b == 0 ? 0 : a - floor_quotient(a, b) * b),
               CASE("pow(a, b)", wrapping_power(a, b)),
               CASE("shift_left(a, b)", b < 0 || b >= kBits ? 0 : a << b),
               CASE("shift_right(a, b)", a >> (b < 0 || b >= kBits ? 100 : b)),
               CASE("bit_or(bit_and(a, b), neg(a))", (a & b) | -a),
           });
}

TEST_P(PreludeExact, IntegerOpsAreTotal) {
  expect_integer_ops<std::int8_t>(GetParam());
  expect_integer_ops<std::uint8_t>(GetParam());
  expect_integer_ops<std::int16_t>(GetParam());
  expect_integer_ops<std::int32_t>(GetParam());
  expect_integer_ops<std::uint32_t>(GetParam());
  expect_integer_ops<std::int64_t>(GetParam());
  expect_integer_ops<std::uint64_t>(GetParam());
}

TEST_P(PreludeExact, IndexDivisionRoundsDown) {
  using Wide = Integer;
  expect_cases<std::int64_t, Wide>(
      GetParam(),
      {
          CASE("where(b > 0, div(a, b), 0)", b > 0 ? floor_quotient(a, b) : 0),
          CASE("per_lane([](i64 a, i64 b) { return div(a, max(b, 0)) * (b > 0); }, a, b)",
               b > 0 ? floor_quotient(a, b) : 0),
          CASE("max(a, b) - min(a, b)", a < b ? b - a : a - b),
      });
}

template <class T>
T python_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T python_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
  if (quotient == 0) return std::copysign(T{0}, a / b);
  return std::floor(quotient) + T(quotient - std::floor(quotient) > 0.5);
}

template <class Wide>
void expect_float_ops(Isa isa) {
  expect_cases<Wide, Wide>(isa, {
                                    CASE("mul(a, b)", a * b),
                                    CASE("divide(a, b)", a / b),
                                    CASE("abs(a)", std::abs(a)),
                                    CASE("sqrt(a)", std::sqrt(a)),
                                    CASE("floor(a)", std::floor(a)),
                                    CASE("ceil(a)", std::ceil(a)),
                                    CASE("trunc(a)", std::trunc(a)),
                                    CASE("round(a)", std::nearbyint(a)),
                                    CASE("copy_sign(a, b)", std::copysign(a, b)),
                                    CASE("next_after(a, b)", std::nextafter(a, b)),
                                    CASE("fmod(a, b)", std::fmod(a, b)),
                                    CASE("remainder(a, b)", python_remainder(a, b)),
                                    CASE("floor_divide(a, b)", python_floor_divide(a, b)),
                                });
}

TEST_P(PreludeExact, FloatOpsMatchTheStandardLibrary) {
  expect_float_ops<float>(GetParam());
  expect_float_ops<double>(GetParam());
}

template <class To>
To x86_truncate(long double value) {
  constexpr To kLowest = std::numeric_limits<To>::min();
  return value > kLowest && value < -static_cast<long double>(kLowest) ? static_cast<To>(value)
                                                                       : kLowest;
}

template <class T>
void expect_float_to_integer(Isa isa) {
  const Expressions<T> casts(isa, {"cast<i8>(a)", "cast<i16>(a)", "cast<i32>(a)", "cast<u8>(a)",
                                   "cast<u32>(a)", "cast<i64>(a)", "cast<u64>(a)"});
  const Operands<T> in = sample_operands<T>(4000);
  const auto through_i32 = [](T a, T) { return x86_truncate<std::int32_t>(a); };
  const auto through_i64 = [](T a, T) { return x86_truncate<std::int64_t>(a); };
  casts.template expect<std::int8_t>("cast<i8>(a)", in, through_i32);
  casts.template expect<std::int16_t>("cast<i16>(a)", in, through_i32);
  casts.template expect<std::int32_t>("cast<i32>(a)", in, through_i32);
  casts.template expect<std::uint8_t>("cast<u8>(a)", in, through_i64);
  casts.template expect<std::uint32_t>("cast<u32>(a)", in, [&](T a, T) -> std::uint32_t {
    if (a >= 0x1p31) return a < 0x1p32 ? static_cast<std::uint32_t>(a) : 0;
    return through_i32(a, a);
  });
  casts.template expect<std::int64_t>("cast<i64>(a)", in, through_i64);
  casts.template expect<std::uint64_t>("cast<u64>(a)", in, [&](T a, T) -> std::uint64_t {
    if (a >= 0x1p63) return a < 0x1p64 ? static_cast<std::uint64_t>(a) : 0;
    return through_i64(a, a);
  });
}

TEST_P(PreludeExact, FloatsBecomeIntegersAsOnX86) {
  expect_float_to_integer<float>(GetParam());
  expect_float_to_integer<double>(GetParam());
}

/// Rounds to nearest even, in a format with `digits` binary digits and these exponents.
float round_to_format(float value, int digits, int max_exponent) {
  if (!std::isfinite(value) || value == 0) return value;
  const double step = std::ldexp(1.0, std::max(std::ilogb(value), 1 - max_exponent) + 1 - digits);
  const double rounded = std::nearbyint(value / step) * step;
  return std::ilogb(rounded) > max_exponent ? rounded * INFINITY : rounded;
}

TEST_P(PreludeExact, HalfFormatsRoundToNearestEven) {
  Operands<float> in = sample_operands<float>(4000);
  // Each tie and its neighbours, for every exponent.
  for (std::uint32_t high = 0; high < 1U << 16; ++high) {
    for (const std::uint32_t low : {0x1, 0xfff, 0x1000, 0x1001, 0x7fff, 0x8000, 0x8001, 0xf000}) {
      in.a.push_back(std::bit_cast<float>(high << 16 | low));
    }
  }
  in.b = in.a;
  const Expressions<float> casts(GetParam(), {"cast<f16>(a)", "cast<bf16>(a)"});
  casts.expect("cast<f16>(a)", in, [](float a, float) { return round_to_format(a, 11, 15); });
  casts.expect("cast<bf16>(a)", in, [](float a, float) { return round_to_format(a, 8, 127); });
}

TEST_P(PreludeExact, EveryHalfValueWidensAndNarrowsBack) {
  Operands<std::uint16_t> in;
  for (int bits = 0; bits < 1 << 16; ++bits) in.a.push_back(bits);
  in.b = in.a;
  const std::vector<std::string> texts = {"bitcast<f16, u16>(a)",
                                          "bitcast<u16, f16>(bitcast<f16, u16>(a)) | 0x200",
                                          "bitcast<u16, bf16>(bitcast<bf16, u16>(a))"};
  const Expressions<std::uint16_t> casts(GetParam(), texts);
  casts.expect<float>(texts[0], in, [](int bits, int) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double sign = bits >> 15 == 1 ? -1 : 1;
    if (exponent == 31) return sign * (fraction == 0 ? INFINITY : NAN);
    return sign * std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  });
  casts.expect(texts[1], in, [](int bits, int) { return bits | 0x200; });  // NaNs come back quiet.
  casts.expect(texts[2], in, [](int bits, int) { return bits; });
}

TEST_P(PreludeExact, RandomBitsOfNeighbouringInputsAreUnrelated) {
  constexpr int kSide = 128, kCount = kSide * kSide;
  Operands<std::int64_t> in;
  for (int i = 0; i < kCount; ++i) {
    in.a.push_back(i / kSide);
    in.b.push_back(i % kSide);
  }
  const std::string text = "random_bits(a, b)";
  const auto words = Expressions<std::int64_t>(GetParam(), {text}).evaluate(text, in);
  EXPECT_EQ(std::set(words.begin(), words.end()).size(), words.size());
  for (const int step : {1, kSide}) {
    for (int bit = 0; bit < 64; ++bit) {
      int flips = 0;
      for (int i = 0; i < kCount; ++i) flips += (words[i] ^ words[(i + step) % kCount]) >> bit & 1;
      EXPECT_NEAR(flips, kCount / 2.0, 5 * std::sqrt(kCount / 4.0)) << "bit " << bit;
    }
  }
}

}  // namespace
}  // namespace braze::codegen_cpu::prelude_test
