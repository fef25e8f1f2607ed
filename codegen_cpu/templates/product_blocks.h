#pragma once

#include "codegen_cpu/templates/product_strip.h"

// The blocks that a region of a product is cut into, and the weights that each starts with.

namespace braze::simd::BRAZE_ISA {

struct Range {
  Index begin, end;
  [[nodiscard]] Index size() const { return end - begin; }
};

struct Block {
  Range packed, streamed;
  Channels channels;
};

/// Where pack_blocks has put a block of the panel.
BRAZE_INLINE const float* packed_at(const Product& product, const Panel& panel, Channels channels) {
  return product.packed +
         (panel.first * product.channels + channels.first * panel.width()) * product.taps;
}

/// Each block of channels follows the one before.
inline void pack_blocks(const Product& product, const Blocking& blocking, Panel panel) {
  for (Index first = 0; first < product.channels; first += blocking.channels) {
    const Channels channels{first, smaller(blocking.channels, product.channels - first)};
    pack_right(product, channels, panel);
    panel.data += channels.count * product.taps * panel.width();
  }
}

inline MemoryRuns weights_in(const Product& product, Range columns, Channels channels) {
  const Index depth = channels.count * product.taps;
  if (product.packed != nullptr) {
    const Panel first = panel_at(columns.begin, columns.end, nullptr);
    return runs_of(packed_at(product, first, channels),
                   round_up(columns.size(), kPanelLanes) / kPanelLanes, depth * first.width(),
                   product.channels * product.taps * kPanelLanes);
  }
  return with_right(product, [&](const auto* right) {
    const auto* corner = right + columns.begin * product.right_column_stride +
                         channels.first * product.right_channel_stride;
    return product.right_column_stride == 1
               ? runs_of(corner, channels.count, columns.size(), product.right_channel_stride)
               : runs_of(corner, columns.size(), depth, product.right_column_stride);
  });
}

/// Channels vary fastest, and the streamed axis slowest.
class BlockOrder {
 public:
  BlockOrder(const Product& product, const Blocking& blocking, const Region& region)
      : product_(product),
        blocking_(blocking),
        packs_left_(blocking.method == ProductMethod::PackLeft),
        packed_(packs_left_ ? rows_of(region) : columns_of(region)),
        streamed_(packs_left_ ? columns_of(region) : rows_of(region)) {}

  [[nodiscard]] Block first() const { return block_at(packed_.begin, streamed_.begin, 0); }
  [[nodiscard]] bool has(const Block& block) const { return block.streamed.begin < streamed_.end; }

  [[nodiscard]] Block after(const Block& block) const {
    const auto& [packed, streamed, channels] = block;
    if (const Index next = channels.first + channels.count; next < product_.channels)
      return block_at(packed.begin, streamed.begin, next);
    return packed.end < packed_.end ? block_at(packed.end, streamed.begin, 0)
                                    : block_at(packed_.begin, streamed.end, 0);
  }

  /// Past the last block, those of the thread's next work.
  [[nodiscard]] MemoryRuns first_weights(const Block& block) const {
    if (!has(block)) return product_.upcoming;
    return weights_in(product_, packs_left_ ? strip_at(block, block.streamed.begin) : block.packed,
                      block.channels);
  }

  static Range strip_at(const Block& block, Index first) {
    return {first, smaller(first + kStrip, block.streamed.end)};
  }

 private:
  static Range rows_of(const Region& region) { return {region.row_begin, region.row_end}; }
  static Range columns_of(const Region& region) { return {region.column_begin, region.column_end}; }

  [[nodiscard]] Block block_at(Index packed, Index streamed, Index channel) const {
    return {{packed, smaller(packed + blocking_.packed, packed_.end)},
            {streamed, smaller(streamed + blocking_.streamed, streamed_.end)},
            {channel, smaller(blocking_.channels, product_.channels - channel)}};
  }

  const Product& product_;
  const Blocking& blocking_;
  bool packs_left_;
  Range packed_, streamed_;
};

}  // namespace braze::simd::BRAZE_ISA
