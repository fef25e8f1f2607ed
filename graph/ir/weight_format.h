#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "braze/dtype.h"

namespace braze::graph {

enum class WeightFormat : std::uint8_t {
#define BRAZE_WEIGHT_FORMAT(enumerator, ...) enumerator,
#include "graph/ir/weight_formats.def"
};

/// A row of weight_formats.def.
struct WeightTraits {
  WeightFormat format;
  std::string_view name;
  DType dtype;
};

inline constexpr std::array kWeightFormats = {
#define BRAZE_WEIGHT_FORMAT(enumerator, name, dtype, Element) \
  WeightTraits{WeightFormat::enumerator, name, DType::dtype},
#include "graph/ir/weight_formats.def"
};

constexpr const WeightTraits& traits(WeightFormat format) {
  return kWeightFormats[static_cast<std::size_t>(format)];
}

/// The format that takes weights of this dtype as they are. There must be one.
constexpr WeightFormat plain_format(DType dtype) {
  return std::ranges::find(kWeightFormats, dtype, &WeightTraits::dtype)->format;
}

/// The columns in a panel of PackedWeights, and what the size of their groups is a multiple of.
inline constexpr std::int64_t kPackedColumns = 32, kSmallestGroup = 32;

}  // namespace braze::graph
