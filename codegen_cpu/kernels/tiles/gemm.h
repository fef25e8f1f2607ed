#pragma once

#include "codegen_cpu/kernels/tiles/operands.h"

// Matmuls and convolutions in tiles. A block of each operand is packed into the second-level cache,
// and the next weights are fetched meanwhile. A sum passes unchanged from one block of the depth to
// the next, so the blocking changes no result.

namespace braze::codegen_cpu::BRAZE_ISA {

/// The blocks of a region, from the outermost loop in: rows, groups of columns, depth, columns.
class TileBlocks {
 public:
  struct Block {
    Range rows, group, depth, columns;
  };

  TileBlocks(const Gemm& gemm, const Blocking& blocking, const Region& region)
      : blocking_(blocking), region_(region), depth_(gemm.taps * gemm.channels) {}

  [[nodiscard]] Block first() const { return block_at(region_.row_begin, region_.column_begin, 0); }
  [[nodiscard]] bool has(const Block& block) const { return block.rows.begin < region_.row_end; }

  [[nodiscard]] Block after(Block block) const {
    auto& [rows, group, depth, columns] = block;
    if (columns.end < group.end) {
      columns = {columns.end, smaller(columns.end + blocking_.packed, group.end)};
      return block;
    }
    if (depth.end < depth_) return block_at(rows.begin, group.begin, depth.end);
    return group.end < region_.column_end ? block_at(rows.begin, group.end, 0)
                                          : block_at(rows.end, region_.column_begin, 0);
  }

 private:
  [[nodiscard]] Block block_at(Index row, Index column, Index depth) const {
    const Index end = blocking_.channels < depth_
                          ? smaller(column + blocking_.kept, region_.column_end)
                          : region_.column_end;
    return {{row, smaller(row + blocking_.streamed, region_.row_end)},
            {column, end},
            {depth, smaller(depth + blocking_.channels, depth_)},
            {column, smaller(column + blocking_.packed, end)}};
  }

  const Blocking& blocking_;
  Region region_;
  Index depth_;
};

/// `Left` is what the left operand holds in memory.
template <class Multiplier, class Format, class Left>
class TileGemm {
 public:
  static constexpr bool kSplits = Format::kTerms > 1;
  static constexpr bool kIsInteger = sizeof(Left) == 1;

  /// The parts of a thread's scratch memory, as offsets in words. The left strips come first.
  struct Parts {
    Parts(const Gemm& gemm, const Blocking& blocking)
        : several_depths(blocking.channels < gemm.taps * gemm.channels),
          strip(Format::steps(blocking.channels) * Format::kStepWords),
          // An odd number of cache lines, so that a column of sums does not crowd one cache set.
          stride(round_up(several_depths ? blocking.kept : blocking.packed, kLineFloats) |
                 kLineFloats),
          right(round_up(blocking.streamed, kStripLines) / kStripLines * strip),
          sums(right + (several_depths || blocking.kept < blocking.packed ? blocking.packed
                                                                          : blocking.kept) /
                           kStripLines * strip),
          totals(sums + round_up(several_depths ? blocking.streamed : 1, kStripLines) * stride),
          fill(totals + round_up(blocking.streamed, kLineFloats)),
          plain(fill + round_up(gemm.windows != nullptr ? gemm.channels : 0, kLineFloats)),
          end(plain + (kSplits
                           ? gemm.plain->scratch_bytes(gemm, plain_blocking(gemm)) / sizeof(Word)
                           : 0)) {}

    bool several_depths;
    Index strip, stride, right, sums, totals, fill, plain, end;
  };

  TileGemm(const Gemm& gemm, const Blocking& blocking, const Region& region, std::byte* scratch)
      : gemm_(gemm),
        region_(region),
        blocks_(gemm, blocking, region),
        parts_(gemm, blocking),
        scratch_(reinterpret_cast<Word*>(scratch)),
        left_(gemm, scratch_ + parts_.fill),
        right_(gemm),
        keeps_right_(!parts_.several_depths &&
                     region.column_end - region.column_begin <= blocking.kept) {
    for (Index c = region.column_begin; gemm.right_zeros && c < region.column_end; ++c)
      has_zeros_ |= gemm.right_zeros[c] != 0;
  }

  void run() {
    [[maybe_unused]] const Multiplier in_use;
    for (Block block = blocks_.first(); blocks_.has(block); block = blocks_.after(block))
      run_block(block);
  }

 private:
  using Block = TileBlocks::Block;

  [[nodiscard]] bool has_right(const Block& block) const {
    return keeps_right_ && block.rows.begin > region_.row_begin;
  }

  [[nodiscard]] MemoryRuns weights_after(const Block& block) const {
    const Block next = blocks_.after(block);
    if (!blocks_.has(next)) return gemm_.upcoming;
    return has_right(next) ? MemoryRuns{} : right_.memory({next.columns, next.depth});
  }

  /// What finishing `strip` touches, and the next left strip if that has to be packed.
  [[nodiscard]] OperandPrefetcher operands_near(Block block, Range strip) const {
    OperandPrefetcher operands;
    const Range columns = block.columns;
    const bool finishes = block.depth.end == gemm_.taps * gemm_.channels;
    Index next = strip.end;
    if (next == block.rows.end) {
      block = blocks_.after(block);
      next = block.rows.begin;
    }
    if (blocks_.has(block) && block.columns.begin == block.group.begin)
      operands.add(
          left_.memory({{next, smaller(next + kStripLines, block.rows.end)}, block.depth}));
    for (int k = 0; finishes && k < gemm_.epilogue_operands.count; ++k) {
      const auto& [first, stride, element] = gemm_.epilogue_operands.rows[k];
      operands.add({first + strip.begin * stride + columns.begin * element, strip.size(),
                    columns.size() * element, stride});
    }
    return operands;
  }

  void run_block(const Block& block) {
    const auto& [rows, group, depth, columns] = block;
    const Index steps = Format::steps(depth.size());
    const Index across = round_up(columns.size(), kStripLines) / kStripLines;
    const bool packs = gemm_.packed == nullptr && !has_right(block);
    TilePrefetcher weights(weights_after(block), steps * across *
                                                     (round_up(rows.size(), kStripLines) /
                                                          kStripLines * kProductsPerStep<Format> +
                                                      (packs ? 2 : 0)));
    Word* own = scratch_ + parts_.right +
                (keeps_right_ ? (columns.begin - group.begin) / kStripLines * parts_.strip : 0);
    if (packs) right_.pack({columns, depth}, own, parts_.strip, weights);
    const Word* right = gemm_.packed != nullptr ? right_.packed({columns, depth}) : own;
    const Index right_stride = gemm_.packed != nullptr ? right_.packed_stride() : parts_.strip;

    for (Index row = 0; row < rows.size(); row += kStripLines) {
      const Range strip{rows.begin + row, smaller(rows.begin + row + kStripLines, rows.end)};
      Word* left = scratch_ + row / kStripLines * parts_.strip;
      Word* totals = scratch_ + parts_.totals + row;
      if (columns.begin == group.begin) {
        left_.pack({strip, depth}, left, parts_.strip);
        if (kIsInteger && has_zeros_)
          add_up_rows(left, steps, strip.size(), depth.begin > 0, totals);
      }
      Word* sums = scratch_ + parts_.sums +
                   (parts_.several_depths ? row * parts_.stride + columns.begin - group.begin : 0);
      OperandPrefetcher operands = operands_near(block, strip);
      operands.start(steps * across * kProductsPerStep<Format>);
      const auto fetch_some = [&]() __attribute__((always_inline)) {
        weights();
        operands();
      };
      Multiplier::template multiply<Format>(
          left, right, right_stride, depth.size(),
          {sums, parts_.stride, strip.size(), columns.size(), depth.begin > 0}, fetch_some);
      if (depth.end < gemm_.taps * gemm_.channels) continue;
      const Region done{strip.begin, strip.end, columns.begin, columns.end};
      if (kIsInteger && has_zeros_) take_off_zeros(done, totals, sums);
      if constexpr (kSplits) {
        auto* floats = reinterpret_cast<float*>(sums);
        auto* out = static_cast<float*>(gemm_.out);
        if (out != nullptr &&
            unscale(done, floats, out + strip.begin * gemm_.out_stride + columns.begin,
                    gemm_.out_stride))
          continue;
        if (!unscale(done, floats, floats, parts_.stride)) redo_plainly(done, floats);
      }
      gemm_.finish(gemm_.context, done, sums, parts_.stride);
    }
  }

  static void add_up_rows(const Word* strip, Index steps, Index rows, bool add, Word* totals) {
    for (Index row = 0; row < rows; ++row) {
      Word total = add ? totals[row] : 0;
      for (Index step = 0; step < steps; ++step) {
        const auto* bytes =
            reinterpret_cast<const std::uint8_t*>(strip + step * Format::kStepWords + row * kLanes);
        for (Index at = 0; at < kVectorBytes; ++at) total += bytes[at];
      }
      totals[row] = total;
    }
  }

  void take_off_zeros(const Region& done, const Word* totals, Word* sums) const {
    const std::int32_t* zeros = gemm_.right_zeros + done.column_begin;
    for (Index row = 0; row < done.row_end - done.row_begin; ++row, sums += parts_.stride) {
      for (Index k = 0; k < done.column_end - done.column_begin; ++k)
        sums[k] = static_cast<Word>(sums[k] - Index{zeros[k]} * totals[row]);
    }
  }

  /// False if a sum may not be finite. An infinite operand splits into NaNs, and scaling can
  /// overflow.
  bool unscale(const Region& done, const float* sums, float* to, Index to_stride) const {
    const Index columns = done.column_end - done.column_begin;
    const Index stride = parts_.stride;
    Ints unbounded{};
    for (Index at = 0; at < columns; at += kLanes) {
      Bits largest{};
      for (Index row = 0; row < done.row_end - done.row_begin; ++row) {
        const Floats sum = load(sums + row * stride + at);
        largest = __builtin_elementwise_max(largest, Bits(bz::abs(sum)));
        store(to + row * to_stride + at, sum * (1 / (kSplitScale * kSplitScale)));
      }
      unbounded |= ~(Floats(largest) < kInfinity) & first_lanes(columns - at);
    }
    return !bz::any_lane(unbounded);
  }

  static Blocking plain_blocking(const Gemm& gemm) {
    constexpr Index kDepth = 256;
    return {GemmMethod::PackRight, smaller(round_up(kDepth / gemm.taps, kLanes), gemm.channels),
            gemm.plain->panel, gemm.plain->strip};
  }

  /// Replaces only the sums that are not finite, so that no result depends on its neighbours.
  [[gnu::noinline]] void redo_plainly(const Region& done, float* sums) const {
    const struct Place {
      float* sums;
      Index stride, row, column;
    } place{sums, parts_.stride, done.row_begin, done.column_begin};
    Gemm gemm = gemm_;
    gemm.packed = gemm.out = nullptr;
    gemm.context = &place;
    gemm.finish = [](const void* context, const Region& part, const void* values, Index stride) {
      const Place& all = *static_cast<const Place*>(context);
      const auto* from = static_cast<const float*>(values);
      for (Index row = part.row_begin; row < part.row_end; ++row, from += stride) {
        float* to = all.sums + (row - all.row) * all.stride + part.column_begin - all.column;
        for (Index at = 0; at < part.column_end - part.column_begin; at += kLanes) {
          const Floats sum = load(to + at);
          store(to + at, bz::abs(sum) < kInfinity ? sum : load(from + at));
        }
      }
    };
    gemm.plain->run(gemm, plain_blocking(gemm), done,
                    reinterpret_cast<std::byte*>(scratch_ + parts_.plain));
  }

  const Gemm& gemm_;
  Region region_;
  TileBlocks blocks_;
  Parts parts_;
  Word* scratch_;
  LeftOperand<Format, Left> left_;
  RightOperand<Format> right_;
  bool keeps_right_;
  bool has_zeros_ = false;
};

template <class Multiplier, class Format, class Left>
inline constexpr GemmKernel kTileGemm{
    kStripLines,
    kStripLines,
    kStripLines,
    [](const Gemm& gemm, const Blocking& blocking) -> std::size_t {
      return typename TileGemm<Multiplier, Format, Left>::Parts(gemm, blocking).end * sizeof(Word);
    },
    [](const Gemm& gemm, const Blocking& blocking, const Region& region, std::byte* scratch) {
      TileGemm<Multiplier, Format, Left>(gemm, blocking, region, scratch).run();
    },
    [](const Gemm& gemm, const Blocking& /*blocking*/, Index column, void* packed) {
      const RightOperand<Format> right(gemm);
      const OperandBlock block{{column, smaller(column + kStripLines, gemm.columns)},
                               {0, gemm.taps * gemm.channels}};
      TilePrefetcher none;
      right.pack(block, static_cast<Word*>(packed) + right.packed_offset(block), 0, none);
    },
    [](const Gemm& gemm, const Blocking& blocking, const Region& region) {
      const TileBlocks::Block first = TileBlocks(gemm, blocking, region).first();
      return RightOperand<Format>(gemm).memory({first.columns, first.depth});
    },
    Format::kStepDepth,
    Format::kTerms,
    Multiplier::kTileCycles};

}  // namespace braze::codegen_cpu::BRAZE_ISA
