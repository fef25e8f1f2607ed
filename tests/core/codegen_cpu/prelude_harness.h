#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "codegen/jit/compiler.h"
#include "codegen/jit/loaded_code.h"
#include "codegen_cpu/emit/kernel_loader.h"
#include "support/namespaces.h"

namespace braze::codegen_cpu::prelude_test {

/// Runs a test once for each ISA that the host has.
class PerIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!host_supports(GetParam())) GTEST_SKIP() << "the host lacks " << name(GetParam());
  }
};

#define BRAZE_FOR_EACH_ISA(Suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(kAllIsas), [](const auto& test) { \
    return fmt::format("Bits{}", 8 * vector_bytes(test.param));                         \
  })

inline std::unique_ptr<LoadedCode> compile_with_prelude(Isa isa, const std::string& body) {
  const std::string source = fmt::format("{}\nnamespace bz {{\n{}}}\n", prelude_source(), body);
  return std::make_unique<LoadedCode>(compile_to_object(source, isa));
}

/// The prelude's name for T.
template <class T>
std::string type_name() {
  const char kind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
  return fmt::format("{}{}", kind, 8 * sizeof(T));
}

/// Equal, and of one sign if zero; or both NaN.
template <class T>
bool same(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
  } else {
    return a == b;
  }
}

template <class T>
std::vector<T> special_values() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {0, 1, 2, 3, 7, 8, 10, 15, 16, 31, 32, 63, 64, 100, Limits::max()};
  if constexpr (std::is_floating_point_v<T>) {
    values.insert(values.end(),
                  {0.1, 0.5,   1.5, 2.5, 88.7, 88.8, 89.4,       103.9,  104,    128, 149.5,
                   150, 709.7, 710, 745, 746,  1024, 0x1p24 - 1, 0x1p31, 0x1p63, 1e30});
    values.insert(values.end(),
                  {Limits::min(), Limits::denorm_min(), Limits::infinity(), Limits::quiet_NaN(),
                   1 + Limits::epsilon(), 1 - Limits::epsilon()});
  }
  for (const T value : std::vector(values)) values.push_back(-value);
  if constexpr (std::is_integral_v<T>) values.push_back(Limits::min());  // It has no negation.
  return values;
}

/// In turn: any bits, a size from tiny to large, and a value from a narrow and a wide range.
template <class T>
T random_value(std::mt19937_64& random) {
  const std::uint64_t bits = random();
  const double unit = static_cast<double>(static_cast<std::int64_t>(bits)) * 0x1p-63;
  T value;
  std::memcpy(&value, &bits, sizeof value);
  const std::uint64_t kind = random() % 4;
  if (kind == 0) return value;
  if constexpr (std::is_floating_point_v<T>) {
    if (kind == 1) return std::ldexp(unit, static_cast<int>(random() % 40) - 18);
    return unit * (kind == 2 ? 2 : sizeof(T) == 4 ? 160 : 1100);
  } else {
    return kind == 1 ? value >> (random() % (8 * sizeof(T))) : static_cast<int>(unit * 70);
  }
}

template <class T>
struct Operands {
  std::vector<T> a, b;
};

/// Every pair of special values, then seeded random pairs. The count is a multiple of 16.
template <class T>
Operands<T> sample_operands(std::size_t random_count, std::uint64_t seed = 1) {
  Operands<T> operands;
  const std::vector<T> specials = special_values<T>();
  for (const T a : specials) {
    operands.a.insert(operands.a.end(), specials.size(), a);
    operands.b.insert(operands.b.end(), specials.begin(), specials.end());
  }
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; i < random_count || operands.a.size() % 16 != 0; ++i) {
    operands.a.push_back(random_value<T>(random));
    operands.b.push_back(random_value<T>(random));
  }
  return operands;
}

/// Expressions in the vectors `a` and `b` of T, compiled together for one lane and for all N lanes.
template <class T>
class Expressions {
 public:
  Expressions(Isa isa, std::vector<std::string> texts) : texts_(std::move(texts)) {
    std::string body = fmt::format("using T = {};\n", type_name<T>());
    for (std::size_t i = 0; i < texts_.size(); ++i) {
      body += fmt::format(R"(
        template <int N> BZ_INLINE void loop{0}(const T* as, const T* bs, void* out, i64 count) {{
          for (i64 i = 0; i < count; i += N) {{
            const auto a = load<N>(as + i, All{{}}), b = load<N>(bs + i, All{{}});
            const auto result = {1};
            store((__remove_cvref(decltype(result[0]))*)out + i, result, All{{}});
          }}
        }}
        extern "C" void run{0}(const T* as, const T* bs, void* one, void* all, i64 count) {{
          loop{0}<1>(as, bs, one, count);
          loop{0}<kLanes>(as, bs, all, count);
        }})",
                          i, texts_[i]);
    }
    code_ = compile_with_prelude(isa, body);
  }

  /// The values of `text`, which have type R. Fails the test if they depend on the lane count.
  template <class R = T>
  [[nodiscard]] std::vector<R> evaluate(const std::string& text, const Operands<T>& in) const {
    using Run = void(const T*, const T*, R*, R*, std::size_t);
    const auto index = std::ranges::find(texts_, text) - texts_.begin();
    std::vector<R> one(in.a.size()), all(in.a.size());
    reinterpret_cast<Run*>(code_->symbol(fmt::format("run{}", index)))(
        in.a.data(), in.b.data(), one.data(), all.data(), all.size());
    compare(text + " in one lane", in, one, [&](std::size_t i) { return all[i]; });
    return all;
  }

  /// Expects `text` to give exactly reference(a, b), converted to R.
  template <class R = T, class Reference>
  void expect(const std::string& text, const Operands<T>& in, Reference reference) const {
    compare(text, in, evaluate<R>(text, in),
            [&](std::size_t i) { return static_cast<R>(reference(in.a[i], in.b[i])); });
  }

 private:
  template <class R, class Expected>
  static void compare(const std::string& text, const Operands<T>& in, const std::vector<R>& got,
                      Expected expected) {
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (same(got[i], expected(i))) continue;
      FAIL() << fmt::format("{} is {}, not {}, for {} a = {}, b = {}", text, got[i], expected(i),
                            type_name<T>(), in.a[i], in.b[i]);
    }
  }

  std::vector<std::string> texts_;
  std::unique_ptr<LoadedCode> code_;
};

}  // namespace braze::codegen_cpu::prelude_test
