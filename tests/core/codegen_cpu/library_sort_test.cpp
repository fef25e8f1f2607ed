#include <algorithm>
#include <bit>

#include "tests/core/codegen_cpu/library_harness.h"

namespace braze::codegen_cpu::library_test {
namespace {

template <class T>
long double read_as(const void* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

/// A long double holds every value of every dtype.
long double value_of(const void* data, DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::U8:
      return read_as<std::uint8_t>(data);
    case DType::I8:
      return read_as<std::int8_t>(data);
    case DType::I16:
      return read_as<std::int16_t>(data);
    case DType::I32:
      return read_as<std::int32_t>(data);
    case DType::I64:
      return read_as<std::int64_t>(data);
    case DType::U16:
      return read_as<std::uint16_t>(data);
    case DType::U32:
      return read_as<std::uint32_t>(data);
    case DType::U64:
      return read_as<std::uint64_t>(data);
    case DType::F16:
      return read_as<_Float16>(data);
    case DType::BF16:
      return std::bit_cast<float>(static_cast<std::uint32_t>(read_as<std::uint16_t>(data)) << 16);
    case DType::F32:
      return read_as<float>(data);
    case DType::F64:
      return read_as<double>(data);
  }
  return 0;
}

/// Often a zero, an infinity or a NaN of one of the float types, with either sign.
std::uint64_t random_bits(DType dtype, Random& random) {
  if (dtype == DType::Bool) return random() % 2;
  std::uint64_t bits = (std::uint64_t{random()} << 32) | random();
  if (random.one_in(2)) {
    const std::int64_t top = random.pick({0, 0x7C00, 0x7F80, 0x7FF0, 0x7FFF});
    bits = static_cast<std::uint64_t>(top | random.pick({0, 0x8000})) << 48;
  }
  return bits >> (64 - 8 * byte_size(dtype));
}

Tensor shuffled(DType dtype, const Sizes& sizes, Random& random) {
  std::vector<int> order = in_order(sizes.size());
  std::ranges::shuffle(order, random);
  return {dtype, sizes, strides_for(sizes, order, random.one_in(2) ? 1 : 0)};
}

void check_sort(DType dtype, Isa isa, Random& random) {
  Sizes sizes(random.pick({1, 2, 3}));
  for (std::int64_t& size : sizes) size = random.one_in(20) ? 0 : random.pick({1, 2, 5});
  const node::ArgSort settings{static_cast<int>(random() % sizes.size()), random.one_in(2),
                               random.one_in(4)};
  const std::int64_t length = sizes[settings.axis] =
      random.pick({0, 1, 9, 70, 400, sizes.size() > 1 ? 1000 : 40000});
  Tensor in = shuffled(dtype, sizes, random);
  for_each_position(sizes, [&](const Sizes& at) {
    const std::uint64_t bits = random_bits(dtype, random);
    std::memcpy(in.at<void>(at), &bits, byte_size(dtype));
  });
  const std::int64_t count = sizes[settings.axis] =
      std::min(length, random.pick({0, 1, 5, 50, length, length}));
  Tensor out = shuffled(DType::I64, sizes, random);
  Harness harness;
  harness.prepare(arg_sort_step(harness.ref(in), harness.ref(out), settings, isa));
  harness.run(random.threads());

  sizes[settings.axis] = 1;
  for_each_position(sizes, [&](Sizes at) {
    std::int64_t& position = at[settings.axis];
    std::vector<long double> values(length);
    for (; position < length; ++position) values[position] = value_of(in.at<void>(at), dtype);
    std::vector<int> expected = in_order(length);
    std::ranges::stable_sort(expected, [&](int a, int b) {
      if (settings.descending) std::swap(a, b);
      return !std::isnan(values[a]) && (std::isnan(values[b]) || values[a] < values[b]);
    });
    for (position = settings.only_last && count > 0 ? count - 1 : 0; position < count; ++position) {
      ASSERT_EQ(*out.at<std::int64_t>(at), expected[position]) << to_string(in.layout);
    }
  });
}

TEST(ArgSortStep, MatchesAStableSortInEveryDtype) {
  Random random(1);
  for (int dtype = 0; dtype <= static_cast<int>(DType::F64); ++dtype) {
    for (const Isa isa : {Isa::Sse42, Isa::Avx2, Isa::Avx512}) {
      for (int k = 0; k < 30 && host_supports(isa); ++k)
        check_sort(static_cast<DType>(dtype), isa, random);
    }
  }
}

TEST(ArgSortStep, CannotSelectMoreThanThereIs) {
  Tensor in(DType::F32, {2}, {1});
  Tensor out(DType::I64, {3}, {1});
  Harness harness;
  harness.prepare(arg_sort_step(harness.ref(in), harness.ref(out), {}, Isa::Sse42));
  EXPECT_THROW(harness.run(1), Error);
}

}  // namespace
}  // namespace braze::codegen_cpu::library_test
