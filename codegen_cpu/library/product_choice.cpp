#include "codegen_cpu/library/product_choice.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "codegen_cpu/library/operand.h"
#include "runtime/team.h"

namespace braze {
namespace {

constexpr std::int64_t kGranule = 16;  // Columns in a cache line, and at least one vector.
constexpr std::int64_t kStrip = 48;
constexpr std::int64_t kDeepestBlock = 1024;
constexpr std::int64_t kShallowBlock = 128;
constexpr std::int64_t kManyRows = 1024;
constexpr std::int64_t kWidestBlock = 512;
constexpr std::int64_t kStreamingColumns = 2048;
constexpr std::int64_t kDepthwiseFloats = 4096;

// Cycles for each element.
constexpr double kTransposeCost = 0.35;
constexpr double kCopyCost = 0.12;
constexpr double kColdReadCost = 0.5;  ///< From memory, partly hidden.
constexpr double kWarmReadCost = 0.3;  ///< From another core or the last-level cache.
constexpr double kHiddenReadCost = 0.1;

std::int64_t round_up(std::int64_t a, std::int64_t step) { return divide_up(a, step) * step; }

/// The size of the fewest equal pieces of `total` that are at most about `most`.
std::int64_t even_piece(std::int64_t total, std::int64_t most, std::int64_t step) {
  const std::int64_t limit = std::max(most / step, std::int64_t{1}) * step;
  return round_up(divide_up(total, divide_up(total, limit)), step);
}

/// Panels get half of the second-level cache.
std::int64_t panel_floats() {
  static const std::int64_t kCache =
      std::max<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 18);
  return kCache / 2 / static_cast<std::int64_t>(sizeof(float));
}

class Chooser {
 public:
  Chooser(const Product& product, const ProductSize& size, Isa isa)
      : product_(product),
        size_(size),
        lanes_(vector_bytes(isa) / 4),
        depth_(product.channels * product.taps) {}

  [[nodiscard]] ProductMethod method() const {
    if (size_.depthwise) return ProductMethod::Depthwise;
    const bool columns_are_contiguous = product_.right_channel_stride == 1 || product_.taps > 1;
    if (size_.rows <= ProductKernel::kMostStreamingRows && product_.windows == nullptr) {
      return columns_are_contiguous ? ProductMethod::DotProducts : ProductMethod::ScaledRows;
    }
    // As two threads would share it, since the choice must not depend on their real number.
    const auto cost = [&](ProductMethod candidate) { return time_of(shared(candidate, 2), 2); };
    const bool left_is_cheaper =
        columns_are_contiguous && cost(ProductMethod::PackLeft) < cost(ProductMethod::PackRight);
    return left_is_cheaper ? ProductMethod::PackLeft : ProductMethod::PackRight;
  }

  [[nodiscard]] ProductChoice shared(ProductMethod method, int threads) const {
    const bool streams =
        method == ProductMethod::DotProducts || method == ProductMethod::ScaledRows;
    const std::int64_t row_step = method == ProductMethod::PackLeft ? lanes_ : 2;
    ProductChoice best = with_region(method, size_.rows, round_up(size_.columns, kGranule));
    threads = useful_threads(as_cycles(best.cycles), threads);
    // With several batches, any number of regions in each may balance the threads best.
    for (std::int64_t parts = size_.batches > 1 ? 2 : threads; parts <= threads; ++parts) {
      for (std::int64_t down = 1; down <= (streams ? 1 : parts); ++down) {
        const ProductChoice candidate = with_region(
            method, std::min(round_up(divide_up(size_.rows, down), row_step), size_.rows),
            round_up(divide_up(size_.columns, parts / down), kGranule));
        if (time_of(candidate, threads) < time_of(best, threads)) best = candidate;
      }
    }
    return best;
  }

 private:
  [[nodiscard]] std::int64_t units_of(const ProductChoice& choice) const {
    return size_.batches * divide_up(size_.rows, choice.region_rows) *
           divide_up(size_.columns, choice.region_columns);
  }

  [[nodiscard]] double time_of(const ProductChoice& choice, int threads) const {
    const std::int64_t units = units_of(choice);
    return choice.cycles / static_cast<double>(units) *
           static_cast<double>(divide_up(units, threads));
  }

  [[nodiscard]] Blocking blocked(ProductMethod method, std::int64_t packed,
                                 std::int64_t streamed) const {
    const std::int64_t panel = lanes_ == 16 ? 64 : kGranule;
    // With few rows, reading the weights takes a good share of the time. Small blocks hide it, as
    // each is fetched while the one before is multiplied, in runs that are long in memory.
    const bool overlaps = method == ProductMethod::PackRight && size_.rows < kManyRows;
    const bool by_rows = product_.right_column_stride == 1;
    const std::int64_t room = overlaps ? panel_floats() / (by_rows ? 2 : 4) : panel_floats();
    const std::int64_t deepest =
        overlaps && by_rows ? kShallowBlock : std::min(kDeepestBlock, panel_floats() / 128);
    const std::int64_t channels = std::min(
        even_piece(product_.channels, deepest / product_.taps, kGranule), product_.channels);
    const std::int64_t fitting = room / (channels * product_.taps);
    const std::int64_t width = even_piece(packed, std::clamp(fitting, panel, kWidestBlock),
                                          packed % panel == 0 ? panel : kGranule);
    // Sums outlive a block of channels, so they have to fit in the cache as well.
    const bool keeps_sums = channels < product_.channels;
    return {method, channels, width,
            even_piece(streamed, keeps_sums ? panel_floats() / width : streamed + kStrip, kStrip)};
  }

  [[nodiscard]] double blocked_cycles(const Blocking& blocking, std::int64_t packed,
                                      std::int64_t streamed) const {
    const bool packs_left = blocking.method == ProductMethod::PackLeft;
    const auto depth = static_cast<double>(depth_);
    const auto lanes = static_cast<double>(round_up(packed, lanes_));
    const auto lines = static_cast<double>(round_up(streamed, 2));
    const double narrow = packed <= lanes_ ? 1.4 : 1;  // Too few sums to hide the latency.
    const double multiplying = lanes * lines * depth / (2 * static_cast<double>(lanes_)) * narrow;
    const bool transposes = packs_left || product_.right_column_stride != 1;
    const double packings = static_cast<double>(divide_up(streamed, blocking.streamed));
    const double reading =
        packs_left ? kWarmReadCost / static_cast<double>(product_.taps) : kColdReadCost;
    const double packing =
        lanes * depth * ((transposes ? kTransposeCost : kCopyCost) * packings + reading);
    const double passes = static_cast<double>(divide_up(packed, blocking.packed));
    const double streaming = lines * depth * passes * kHiddenReadCost;
    const double finishing = lanes * lines * (kCopyCost + (packs_left ? 2 * kTransposeCost : 0));
    return multiplying + packing + streaming + finishing;
  }

  [[nodiscard]] ProductChoice with_region(ProductMethod method, std::int64_t rows,
                                          std::int64_t columns) const {
    ProductChoice choice{{}, rows, columns, 0};
    columns = std::min(columns, size_.columns);
    const auto products = static_cast<double>(depth_) * static_cast<double>(columns);
    if (method == ProductMethod::Depthwise) {
      const std::int64_t width = even_piece(columns, kWidestBlock, kGranule);
      choice.blocking = {method, 1, width, round_up(kDepthwiseFloats / width, 4)};
      const auto vectors = static_cast<double>((divide_up(columns, lanes_) + 1) * (depth_ + 8));
      choice.cycles = (static_cast<double>(rows) * vectors) + (products * kColdReadCost);
    } else if (method == ProductMethod::PackLeft || method == ProductMethod::PackRight) {
      const auto [packed, streamed] =
          method == ProductMethod::PackLeft ? std::pair(rows, columns) : std::pair(columns, rows);
      choice.blocking = blocked(method, packed, streamed);
      choice.cycles = blocked_cycles(choice.blocking, packed, streamed);
    } else {
      choice.blocking = {method, product_.channels,
                         even_piece(columns, kStreamingColumns, kGranule), rows};
      choice.cycles = products * kWarmReadCost;
    }
    choice.cycles *= static_cast<double>(units_of(choice));
    return choice;
  }

  const Product& product_;
  ProductSize size_;
  std::int64_t lanes_;
  std::int64_t depth_;
};

}  // namespace

ProductChoice choose_product(const Product& product, const ProductSize& size, Isa isa,
                             int threads) {
  const Chooser chooser(product, size, isa);
  return chooser.shared(chooser.method(), threads);
}

std::string describe(const ProductChoice& choice) {
  constexpr std::array kReasons = {
      "register tiles on the packed right operand, which is the cheaper one to pack",
      "register tiles on the packed left operand, so that the right one is read where it lies",
      "streaming dot products, as there are few rows",
      "streaming scaled rows, as there are few rows", "depthwise, with channels in the lanes"};
  return kReasons.at(static_cast<std::size_t>(choice.blocking.method));
}

}  // namespace braze
