#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "tests/core/codegen_cpu/prelude_harness.h"

namespace braze::codegen_cpu::prelude_test {
namespace {

using PreludeMemory = PerIsa;
BRAZE_FOR_EACH_ISA(PreludeMemory);

/// A page of distinct-looking values, between two pages that fault.
template <class T>
class GuardedPage {
 public:
  explicit GuardedPage(int seed)
      : mapping_(static_cast<char*>(
            mmap(nullptr, 3 * bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    EXPECT_EQ(mprotect(begin(), bytes_, PROT_READ | PROT_WRITE), 0);
    for (int i = 0; i < size(); ++i) begin()[i] = static_cast<T>(1 + (i + seed) % 1021);
  }
  ~GuardedPage() { munmap(mapping_, 3 * bytes_); }
  GuardedPage(const GuardedPage&) = delete;
  GuardedPage& operator=(const GuardedPage&) = delete;

  [[nodiscard]] T* begin() const { return reinterpret_cast<T*>(mapping_ + bytes_); }
  [[nodiscard]] int size() const { return static_cast<int>(bytes_ / sizeof(T)); }
  [[nodiscard]] std::vector<T> contents() const { return {begin(), begin() + size()}; }

  /// The origin that puts offsets `low` to `high` right against the upper or the lower guard.
  [[nodiscard]] int origin(bool upper, int low, int high) const {
    return upper ? size() - 1 - high : -low;
  }

 private:
  std::size_t bytes_ = sysconf(_SC_PAGESIZE);
  char* mapping_;
};

/// A way to load lanes from `p`, and to store `v` there, at a stride.
struct Access {
  const char* load;
  const char* store;
  int stride;
};

constexpr std::array kAccesses = {
    Access{"load<N>(p, active)", "store(p, v, active)", 1},
    Access{"load_strided<N>(p, kStride<-1>, active)", "store_strided(p, kStride<-1>, v, active)",
           -1},
    Access{"load_strided<N>(p, kStride<2>, active)", "store_strided(p, kStride<2>, v, active)", 2},
    Access{"load_strided<N>(p, kStride<3>, active)", "store_strided(p, kStride<3>, v, active)", 3},
    Access{"load_strided<N>(p, kStride<5>, active)", "store_strided(p, kStride<5>, v, active)", 5},
    Access{"load_strided<N>(p, stride, active)", "store_strided(p, stride, v, active)", -3},
    Access{"gather(p, offsets, active)", "scatter(p, offsets, v, active)", 5},
    Access{"gather(p, offsets, active)", "scatter(p, offsets, v, active)", 0},
};

constexpr std::array kActives = {"All{}", "First{count}",
                                 "also(First{count}, load<N>(wanted, All{}))"};

/// Each function exchanges the active lanes of `values` with memory.
std::string exchange_functions(const std::string& type, int lanes) {
  std::string body = fmt::format("using T = {};\nconstexpr int N = {};\n", type, lanes);
  for (std::size_t access = 0; access < kAccesses.size(); ++access) {
    for (std::size_t active = 0; active < kActives.size(); ++active) {
      body += fmt::format(R"(
        extern "C" void exchange_{}_{}(T* p, T* values, i64 stride, i64 count, const u8* wanted) {{
          const auto active = {};
          const auto offsets = lane_ids<N>() * stride;
          const auto v = load<N>(values, All{{}});
          store(values, {}, All{{}});
          {};
        }})",
                          access, active, kActives[active], kAccesses[access].load,
                          kAccesses[access].store);
    }
  }
  return body;
}

template <class T>
void expect_exchange(void* function, int stride, int count, const std::vector<std::uint8_t>& wanted,
                     bool upper) {
  std::vector<int> lanes;
  for (int lane = 0; lane < count; ++lane) {
    if (wanted[lane] != 0) lanes.push_back(lane);
  }
  const GuardedPage<T> page(0);
  int origin = upper ? page.size() : -100;  // With no active lane, any address will do.
  if (!lanes.empty()) {
    const int first = lanes.front() * stride, last = lanes.back() * stride;
    origin = page.origin(upper, std::min(first, last), std::max(first, last));
  }
  std::vector<T> values(wanted.size()), loaded(wanted.size()), stored = page.contents();
  for (const int lane : lanes) {
    values[lane] = static_cast<T>(std::int64_t{2000} + lane);
    loaded[lane] = page.begin()[origin + lane * stride];
    stored[origin + lane * stride] = values[lane];
  }
  reinterpret_cast<void (*)(T*, T*, std::int64_t, std::int64_t, const std::uint8_t*)>(function)(
      page.begin() + origin, values.data(), stride, count, wanted.data());
  ASSERT_EQ(values, loaded);
  ASSERT_TRUE(page.contents() == stored);
}

/// T has the size of the prelude's `type`.
template <class T>
void expect_exchanges(Isa isa, const std::string& type, int lanes) {
  const auto code = compile_with_prelude(isa, exchange_functions(type, lanes));
  std::mt19937 random(1);
  for (std::size_t access = 0; access < kAccesses.size(); ++access) {
    for (std::size_t active = 0; active < kActives.size(); ++active) {
      void* function = code->symbol(fmt::format("exchange_{}_{}", access, active));
      for (int count = active == 0 ? lanes : 1; count <= lanes; ++count) {
        SCOPED_TRACE(fmt::format("{} of {} x {}, with {}, count {}", kAccesses[access].load, lanes,
                                 type, kActives[active], count));
        for (const bool upper : {false, true}) {
          std::vector<std::uint8_t> wanted(lanes);
          for (std::uint8_t& flag : wanted) flag = active < 2 || random() % 2 == 0;
          expect_exchange<T>(function, kAccesses[access].stride, count, wanted, upper);
        }
      }
    }
  }
}

TEST_P(PreludeMemory, AccessesTouchOnlyActiveLanes) {
  for (const int lanes : {1, vector_bytes(GetParam()) / 4}) {
    expect_exchanges<std::uint8_t>(GetParam(), "u8", lanes);
    expect_exchanges<std::uint16_t>(GetParam(), "f16", lanes);
    expect_exchanges<std::uint16_t>(GetParam(), "bf16", lanes);
    expect_exchanges<float>(GetParam(), "f32", lanes);
    expect_exchanges<std::int64_t>(GetParam(), "i64", lanes);
  }
}

template <class T>
void expect_transposes(Isa isa, const std::string& type) {
  const auto code = compile_with_prelude(isa, fmt::format(R"(
    extern "C" void run({0}* to, i64 to_stride, {0}* from, i64 from_stride, i64 rows, i64 columns) {{
      transpose_tile<kLanes>(to, to_stride, from, from_stride, rows, columns);
    }})",
                                                          type));
  using Run = void(T*, std::int64_t, T*, std::int64_t, std::int64_t, std::int64_t);
  const int lanes = vector_bytes(isa) / 4, to_stride = lanes + 1, from_stride = lanes + 3;
  for (int shape = 0; shape < 2 * lanes * lanes; ++shape) {
    const bool upper = shape % 2 == 1;
    const int rows = 1 + shape / 2 % lanes, columns = 1 + shape / 2 / lanes;
    const GuardedPage<T> from(0), to(500);
    T* source = from.begin() + from.origin(upper, 0, (rows - 1) * from_stride + columns - 1);
    const int target = to.origin(upper, 0, (columns - 1) * to_stride + rows - 1);
    std::vector<T> expected = to.contents();
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < columns; ++c) {
        expected[target + c * to_stride + r] = source[r * from_stride + c];
      }
    }
    reinterpret_cast<Run*>(code->symbol("run"))(to.begin() + target, to_stride, source, from_stride,
                                                rows, columns);
    ASSERT_TRUE(to.contents() == expected) << type << ", " << rows << " x " << columns;
  }
}

TEST_P(PreludeMemory, TransposesTouchOnlyTheirTile) {
  expect_transposes<std::uint8_t>(GetParam(), "u8");
  expect_transposes<std::uint16_t>(GetParam(), "bf16");
  expect_transposes<float>(GetParam(), "f32");
  expect_transposes<double>(GetParam(), "f64");
}

TEST_P(PreludeMemory, FoldsOnlyKeptLanes) {
  const auto code = compile_with_prelude(GetParam(), R"(
    extern "C" f32 sum_of_squares(i64 count) {
      const auto ids = cast<f32>(lane_ids<kLanes>()) + splat<kLanes>(constant<f32, 1>(1));
      const auto kept = keep(First{count}, mul(ids, ids), constant<f32, kLanes>(0));
      return fold_lanes(kept, [](auto a, auto b) { return add(a, b); })[0];
    })");
  const auto sum = reinterpret_cast<float (*)(std::int64_t)>(code->symbol("sum_of_squares"));
  for (int n = 1; n <= vector_bytes(GetParam()) / 4; ++n) {
    EXPECT_EQ(sum(n), n * (n + 1) * (2 * n + 1) / 6);
  }
}

}  // namespace
}  // namespace braze::codegen_cpu::prelude_test
