#pragma once

#include "codegen_cpu/kernels/gemm/microkernel.h"

// The blocks that a region of a GEMM is cut into, and the weights that each starts with.

namespace braze::codegen_cpu::BRAZE_ISA {

struct Block {
  Range packed, streamed;
  Channels channels;
};

/// Where pack_blocks has put a block of the panel.
BZ_INLINE const Real* packed_at(const Gemm& gemm, const Panel& panel, Channels channels) {
  return packed_of(gemm) +
         (panel.first * gemm.channels + channels.first * panel.width()) * gemm.taps;
}

/// Each block of channels follows the one before.
inline void pack_blocks(const Gemm& gemm, const Blocking& blocking, Panel panel) {
  for (Index first = 0; first < gemm.channels; first += blocking.channels) {
    const Channels channels{first, smaller(blocking.channels, gemm.channels - first)};
    pack_right(gemm, channels, panel);
    panel.data += channels.count * gemm.taps * panel.width();
  }
}

inline MemoryRuns weights_in(const Gemm& gemm, Range columns, Channels channels) {
  const Index depth = channels.count * gemm.taps;
  if (gemm.right_windows != nullptr) return {};
  if (gemm.packed != nullptr) {
    const Panel first = panel_at(columns.begin, columns.end, nullptr);
    return runs_of(packed_at(gemm, first, channels),
                   round_up(columns.size(), kPanelLanes) / kPanelLanes, depth * first.width(),
                   gemm.channels * gemm.taps * kPanelLanes);
  }
  return with_right(gemm, [&](const auto* right) {
    const auto* corner = right + columns.begin * gemm.right_column_stride +
                         channels.first * gemm.right_channel_stride;
    return gemm.right_column_stride == 1
               ? runs_of(corner, channels.count, columns.size(), gemm.right_channel_stride)
               : runs_of(corner, columns.size(), depth, gemm.right_column_stride);
  });
}

/// Channels vary fastest, and the streamed axis slowest.
class BlockOrder {
 public:
  BlockOrder(const Gemm& gemm, const Blocking& blocking, const Region& region)
      : gemm_(gemm),
        blocking_(blocking),
        packs_left_(blocking.method == GemmMethod::PackLeft),
        packed_(packs_left_ ? rows_of(region) : columns_of(region)),
        streamed_(packs_left_ ? columns_of(region) : rows_of(region)) {}

  [[nodiscard]] Block first() const { return block_at(packed_.begin, streamed_.begin, 0); }
  [[nodiscard]] bool has(const Block& block) const { return block.streamed.begin < streamed_.end; }

  [[nodiscard]] Block after(const Block& block) const {
    const auto& [packed, streamed, channels] = block;
    if (const Index next = channels.first + channels.count; next < gemm_.channels)
      return block_at(packed.begin, streamed.begin, next);
    return packed.end < packed_.end ? block_at(packed.end, streamed.begin, 0)
                                    : block_at(packed_.begin, streamed.end, 0);
  }

  /// Past the last block, those of the thread's next work.
  [[nodiscard]] MemoryRuns first_weights(const Block& block) const {
    if (!has(block)) return gemm_.upcoming;
    return weights_in(gemm_, packs_left_ ? strip_at(block, block.streamed.begin) : block.packed,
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
            {channel, smaller(blocking_.channels, gemm_.channels - channel)}};
  }

  const Gemm& gemm_;
  const Blocking& blocking_;
  bool packs_left_;
  Range packed_, streamed_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
