#include "runtime/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>
#include <vector>

#include "runtime/tensor.h"

namespace braze::runtime {
namespace {

/// A view of memory that is never read.
struct View {
  std::uint64_t first_byte = 0;
  DType dtype = DType::F32;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;

  DLTensor tensor() {
    static char origin = 0;
    return {&origin,          {kDLCPU, 0},  static_cast<int>(sizes.size()),
            to_dlpack(dtype), sizes.data(), strides.data(),
            first_byte};
  }

  [[nodiscard]] std::set<std::uint64_t> bytes() const {
    std::set<std::uint64_t> found;
    for (int k = 0; k < byte_size(dtype); ++k) found.insert(first_byte + k);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      std::set<std::uint64_t> next;
      for (const std::uint64_t byte : found) {
        for (int k = 0; k < sizes[axis]; ++k)
          next.insert(byte + k * strides[axis] * byte_size(dtype));
      }
      found = next;
    }
    return found;
  }
};

View random_view(std::mt19937& random) {
  constexpr std::array kDTypes = {DType::U8, DType::F16, DType::F32};
  View view{random() % 48, kDTypes.at(random() % 3), {}, {}};
  for (auto rank = random() % 4; rank > 0; --rank) {
    view.sizes.push_back(static_cast<std::int64_t>(random() % 5));
    view.strides.push_back(static_cast<std::int64_t>(random() % 13));
  }
  return view;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    View a = random_view(random);
    View b = random_view(random);
    const std::set<std::uint64_t> theirs = b.bytes();
    const bool shared =
        std::ranges::any_of(a.bytes(), [&](auto at) { return theirs.contains(at); });
    ASSERT_EQ(may_overlap(a.tensor(), b.tensor()), shared) << "trial " << trial;
  }
}

TEST(Overlap, LargeViewsThatInterleaveAreToldApart) {
  View keys{0, DType::F32, {100'000, 12, 64}, {1536, 128, 1}};
  View values = keys;
  values.first_byte = 256;
  EXPECT_FALSE(may_overlap(keys.tensor(), values.tensor()));
  values.first_byte = 255;
  EXPECT_TRUE(may_overlap(keys.tensor(), values.tensor()));
}

}  // namespace
}  // namespace braze::runtime
