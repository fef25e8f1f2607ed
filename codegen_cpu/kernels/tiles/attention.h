#pragma once

#include "codegen_cpu/kernels/attention/scores.h"
#include "codegen_cpu/kernels/tiles/packing.h"
#include "codegen_cpu/kernels/tiles/prefetching.h"

// Attention in bfloat16, with both matmuls in tiles and an online softmax in float32 between them.
// As in eager, the weights are rounded to bfloat16 before they meet the values.

namespace braze::codegen_cpu::BRAZE_ISA {

/// 2^x, to more than the precision of bfloat16. A result that would be denormal is 0.
BZ_INLINE Floats rough_exp2(Floats x) {
#if defined(__AVX512F__)
  using Native = bz::Native<float, kLanes>;
  constexpr int kRoundDown = 9;
  constexpr int kCurrentRounding = 4;
  const Floats r =
      __builtin_ia32_reduceps512_mask(Native(x), kRoundDown, Native{}, 0xffff, kCurrentRounding);
  const Floats mantissa =
      multiply_add(multiply_add(multiply_add(r, 0.07706704F, 0.2276450F), r, 0.6951168F), r, 1.0F);
  return __builtin_ia32_scalefps512_mask(Native(mantissa), Native(x), Native{},
                                         bz::mask_bits(~(x < -126.0F)), kCurrentRounding);
#else
  return bz::exp2(x < -126.0F ? -kInfinity : x);
#endif
}

template <class Multiplier>
class TileAttention {
 public:
  using Format = TileFormat<bz::bf16>;
  using Block = AttentionBlockOf<bz::bf16>;
  static constexpr Index kQueries = TileAttentionKernel::kMostQueries;
  /// Few enough that a strip's scores stay in the first-level cache.
  static constexpr Index kKeys = 256;
  static constexpr Index kScoreStride = kKeys + kLineFloats;
  static constexpr Index kWeightWords = Format::steps(kKeys) * Format::kStepWords;

  /// The parts of a thread's scratch memory, as offsets in words. The scores come first.
  struct Parts {
    Parts(Index key_size, Index value_size)
        : strip(Format::steps(key_size) * Format::kStepWords),
          stride(round_up(value_size, kStripLines)),
          keys(weights + kWeightWords),
          values(keys + kKeys / kStripLines * strip),
          queries(values + stride / kStripLines * kWeightWords),
          results(queries + kQueries / kStripLines * strip),
          totals(results + kQueries * stride),
          peaks(totals + kQueries * kLanes),
          end(peaks + kQueries) {}

    Index strip, stride;
    Index weights = kStripLines * kScoreStride;
    Index keys, values, queries, results, totals, peaks, end;
  };

  TileAttention(const Block& block, std::byte* scratch)
      : block_(block),
        parts_(block.key_size, block.value_size),
        words_(reinterpret_cast<Word*>(scratch)),
        floats_(reinterpret_cast<float*>(scratch)),
        // A positive scale can wait for the exponential, if nothing is added to the scores.
        scales_late_(block.mask == nullptr && block.scale > 0x1p-20F && block.scale < 0x1p20F),
        unit_(static_cast<float>(bz::kLog2E) * (scales_late_ ? float(block.scale) : 1)) {}

  /// `next` is the block that the thread takes after this one, or null.
  void run(const Block* next) {
    [[maybe_unused]] const Multiplier in_use;
    const Block& b = block_;
    NoPrefetcher none;
    Packer::pack<false>({b.q, b.queries, b.q_stride, b.key_size, 1}, words_ + parts_.queries,
                        parts_.strip, none);
    MaskedKeys masked_keys(b);
    const Index all = visible_keys(b, b.queries);
    // With no keys, one empty round still writes the results.
    for (Index key = 0; key == 0 || key < all; key += kKeys) {
      const Index count = smaller(kKeys, all - key);
      Packer::pack<true>({b.k + key * b.k_stride, count, b.k_stride, b.key_size, 1},
                         words_ + parts_.keys, parts_.strip, none);
      Packer::pack<true>({b.v + key * b.v_stride, b.value_size, 1, count, b.v_stride},
                         words_ + parts_.values, kWeightWords, none);
      operands_ = {};
      if (key + count < all) {
        fetch_keys(b, key + count);
      } else if (next != nullptr) {
        fetch_keys(*next, 0);
        operands_.add(runs_of(next->q, next->queries, b.key_size, b.q_stride));
      }
      if (key + count == all) operands_.add(runs_of(b.out, b.queries, b.value_size, b.out_stride));
      operands_.start(b.queries);
      for (Index first = 0; first < b.queries; first += kStripLines) {
        const Index rows = smaller(kStripLines, b.queries - first);
        const Index keys = masked_keys.end_for(first, rows, key, key + count) - key;
        if (keys > 0 || key == 0) advance(first, rows, key, keys);
        if (key + count == all) finish(first, rows);
      }
    }
  }

 private:
  using Packer = TilePacker<Format, bz::bf16>;

  void fetch_keys(const Block& b, Index key) {
    const Index count = smaller(kKeys, visible_keys(b, b.queries) - key);
    operands_.add(runs_of(b.v + key * b.v_stride, count, b.value_size, b.v_stride));
    operands_.add(runs_of(b.k + key * b.k_stride, count, b.key_size, b.k_stride));
  }

  void advance(Index first, Index rows, Index key, Index keys) {
    NoPrefetcher none;
    Multiplier::template multiply<Format>(
        words_ + parts_.queries + first / kStripLines * parts_.strip, words_ + parts_.keys,
        parts_.strip, block_.key_size, {floats_, kScoreStride, rows, keys, false}, none);
    for (Index row = 0; row < rows; ++row) {
      float* scores = floats_ + row * kScoreStride;
      mask_row(first + row, key, keys, scores);
      raise_peak(first + row, key == 0, keys, scores);
    }
    for (Index row = 0; row < rows; ++row) {
      exponentiate(first + row, row, keys);
      operands_();
    }
    Multiplier::template multiply<Format>(
        words_ + parts_.weights, words_ + parts_.values, kWeightWords, keys,
        {results_of(first), parts_.stride, rows, block_.value_size, key > 0}, none);
  }

  [[nodiscard]] float* results_of(Index query) const {
    return floats_ + parts_.results + query * parts_.stride;
  }
  [[nodiscard]] float* totals_of(Index query) const {
    return floats_ + parts_.totals + query * kLanes;
  }

  /// Also hides the scores past the last key, up to a whole step.
  BZ_INLINE void mask_row(Index query, Index key, Index keys, float* scores) const {
    if (!scales_late_) {
      const AttentionRows block = block_;
      const bool masks = masks_row(block, query);
      for (Index at = 0; at < keys; at += kLanes) {
        const Floats scaled = load(scores + at) * float(block.scale);
        store(scores + at,
              masks ? masked(block, scaled, mask_values(block, query, key + at)) : scaled);
      }
    }
    const Index visible = smaller(visible_keys(block_, query + 1) - key, keys);
    for (Index at = visible < 0 ? 0 : visible & -kLanes; at < round_up(keys, kStripLines);
         at += kLanes)
      store(scores + at, first_lanes(visible - at) ? load(scores + at) : splat(-kInfinity));
  }

  /// The peak may lag a little behind the largest score, so that older sums seldom need rescaling.
  BZ_INLINE void raise_peak(Index query, bool is_first, Index keys, const float* scores) const {
    constexpr float kLag = 4;
    Floats low = splat(-kInfinity);
    Floats high = low;
    for (Index at = 0; at < keys; at += kStripLines) {
      low = larger(load(scores + at), low);
      high = larger(load(scores + at + kLanes), high);
    }
    high = larger(low, high);
    float& peak = floats_[parts_.peaks + query];
    if (is_first) {
      peak = largest_of(high);
      store(totals_of(query), Floats{});
    } else if (bz::any_lane((high - peak) * unit_ > kLag)) [[unlikely]] {
      const float old = peak;
      peak = largest_of(high);
      const Floats decay = rough_exp2(splat((old - peak) * unit_));
      store(totals_of(query), load(totals_of(query)) * decay);
      float* results = results_of(query);
      for (Index at = 0; at < block_.value_size; at += kLanes)
        store(results + at, load(results + at) * decay);
    }
  }

  BZ_INLINE void exponentiate(Index query, Index row, Index keys) const {
    const float* scores = floats_ + row * kScoreStride;
    const Floats shift = shift_for(splat(floats_[parts_.peaks + query]));
    const Floats unit = splat(unit_);
    Word* weights = words_ + parts_.weights + row * kLanes;
    Floats total = load(totals_of(query));
    for (Index at = 0; at < keys; at += kStripLines, weights += Format::kStepWords) {
      const Floats low = rough_exp2((load(scores + at) - shift) * unit);
      const Floats high = rough_exp2((load(scores + at + kLanes) - shift) * unit);
      total += low + high;
      store(weights, to_bfloat16(low, high));
    }
    store(totals_of(query), total);
  }

  /// Denormals may become zeros.
  BZ_INLINE static Ints to_bfloat16(Floats low, Floats high) {
#if defined(__AVX512F__)
    Ints both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
    return both;
#else
    return upper_halves(bz::round_to_bf16(low), bz::round_to_bf16(high));
#endif
  }

  void finish(Index first, Index rows) const {
    const Block block = block_;
    for (Index query = first; query < first + rows; ++query) {
      const Floats factor = normalizer(block, splat(sum_of(load(totals_of(query)))));
      const float* results = results_of(query);
      auto* out = reinterpret_cast<std::uint16_t*>(block.out + query * block.out_stride);
      for (Index at = 0; at < block.value_size; at += kStripLines) {
        const auto both = bz::Vec<std::uint16_t, kStripLines>(
            to_bfloat16(load(results + at) * factor, load(results + at + kLanes) * factor));
        const Index rest = block.value_size - at;
        if (rest >= kStripLines) {
          __builtin_memcpy(out + at, &both, sizeof both);
        } else {
          bz::store(out + at, both.lo, bz::First{smaller(rest, kLanes)});
          if (rest > kLanes) bz::store(out + at + kLanes, both.hi, bz::First{rest - kLanes});
        }
      }
    }
  }

  const Block& block_;
  Parts parts_;
  Word* words_;
  float* floats_;
  OperandPrefetcher operands_;
  bool scales_late_;
  float unit_;  ///< What takes a stored score to a power of two.
};

template <class Multiplier>
inline constexpr TileAttentionKernel kTileAttention{
    [](Index key_size, Index value_size) -> std::size_t {
      return typename TileAttention<Multiplier>::Parts(key_size, value_size).end * sizeof(Word);
    },
    [](const AttentionBlockOf<bz::bf16>& block, const AttentionBlockOf<bz::bf16>* next,
       std::byte* scratch) { TileAttention<Multiplier>(block, scratch).run(next); }};

}  // namespace braze::codegen_cpu::BRAZE_ISA
