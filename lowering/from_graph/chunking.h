#pragma once

// A reduction or a scan with few rows has too little parallel work. Cut into chunks, it has a row
// for each, at the price of a further kernel that combines them.

#include <optional>
#include <vector>

#include "lowering/ir/layout.h"
#include "lowering/ir/tuning.h"

namespace braze::lowering {

/// A chunk is a run of `size` positions along `axes`, which count as one.
struct Chunks {
  std::vector<int> axes;
  std::int64_t size = 0;
};

/// `kinds` has the kind of loop along each axis of `shape`, and `order` is the axes' order in
/// memory.
std::optional<Chunks> choose_chunks(const Shape& shape, std::span<const Loop::Kind> kinds,
                                    AxisOrder order, const Estimates& estimates,
                                    const Tuning& tuning);

}  // namespace braze::lowering
