#include "codegen_cpu/library/product_step.h"

#include <algorithm>
#include <cstring>

namespace braze {
namespace {

/// A product with its sizes and its way of being done.
class Prepared {
 public:
  Prepared(const ProductCall& call, const ProductSettings& settings,
           std::span<const std::int64_t> symbols, int threads)
      : problem(call, symbols),
        kernel(product_kernel(call, settings.isa)),
        packed_(settings.packed) {
    if (problem.rows == 0) return;
    const ProductWay way = way_for(settings.way);
    problem.prepare_for(way.method);
    choice = share_product(problem, kernel, way, threads);
  }

  [[nodiscard]] std::int64_t packed_floats() const {
    return problem.packed_floats(choice.blocking.method, kernel.lanes);
  }

  /// Null if the way is not prepacked. The batches of a matmul then share their right operand.
  [[nodiscard]] float* packed(std::int64_t batch, const Frame& frame) const {
    if (packed_ < 0) return nullptr;
    return static_cast<float*>(frame.buffers[packed_]) +
           (problem.is_conv ? batch * packed_floats() : 0);
  }

  ProductProblem problem;
  ProductKernel kernel;
  ProductChoice choice;

 private:
  [[nodiscard]] ProductWay way_for(std::optional<ProductWay> wanted) const {
    if (wanted && wanted->prepacked) return *wanted;
    const std::vector<ProductWay> ways = rank_ways(problem, kernel, Prepacking::Never);
    return wanted && std::ranges::count(ways, *wanted) > 0 ? *wanted : ways.front();
  }

  BufferId packed_;
};

class BoundProduct final : public BoundStep {
 public:
  BoundProduct(const ProductCall& call, const ProductSettings& settings,
               std::optional<Epilogue> epilogue, std::span<const std::int64_t> symbols, int threads)
      : prepared_(call, settings, symbols, threads), epilogue_(std::move(epilogue)) {
    if (prepared_.problem.rows == 0) return;
    rows_ = prepared_.problem.rows_for(prepared_.choice.blocking.method);
    down_ = divide_up(rows_, prepared_.choice.region_rows);
    across_ = divide_up(prepared_.problem.product.columns, prepared_.choice.region_columns);
    if (!epilogue_)
      companions_.push_back({call.out.buffer, call.out.offset.evaluate(symbols), out_columns()});
    for (const RowsInMemory& rows : epilogue_ ? epilogue_->companions : std::vector<RowsInMemory>())
      companions_.push_back(
          {rows.buffer, rows.offset.evaluate(symbols), rows.stride.evaluate(symbols)});
    companions_.resize(std::min<std::size_t>(companions_.size(), Companions::kMost));
  }

  [[nodiscard]] Work work() const override {
    if (rows_ == 0) return {.units = 0};
    const ProductProblem& problem = prepared_.problem;
    const ProductChoice& choice = prepared_.choice;
    const auto elements = static_cast<double>(problem.operands.out.element_count());
    return {.units = problem.batches * down_ * across_,
            .cycles = as_cycles(choice.cycles +
                                (epilogue_ ? epilogue_->cycles_per_element * elements : 0)),
            .scratch_bytes = prepared_.kernel.scratch_bytes(problem.product, choice.blocking),
            .needs_long_ranges = choice.needs_long_ranges,
            .streams_weights = streams_weights()};
  }

  [[nodiscard]] MemoryRuns first_weights(const Frame& frame, std::int64_t begin,
                                         std::int64_t end) const override {
    if (!streams_weights()) return {};
    const Piece piece = piece_at(begin, end);
    return prepared_.kernel.first_weights(product_of(piece.batch, frame), prepared_.choice.blocking,
                                          piece.region);
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* scratch) const override {
    const ProductProblem& problem = prepared_.problem;
    for (std::int64_t unit = begin; unit < end;) {
      const auto [batch, region, units] = piece_at(unit, end);
      unit += units;
      const Destination destination{*this, frame, problem.first_row(batch),
                                    problem.first_column(batch)};
      Product product = product_of(batch, frame);
      product.upcoming = unit < end ? first_weights(frame, unit, end) : frame.upcoming;
      product.finish = finish;
      product.context = &destination;
      if (!epilogue_ && product.columns % prepared_.kernel.lanes == 0) {
        product.out_stride = out_columns();
        product.out = problem.operands.out.data(frame) + destination.first_column +
                      destination.first_row * product.out_stride;
      }
      for (const auto& [buffer, offset, stride] : companions_) {
        const int k = product.companions.count++;
        product.companions.data[k] = static_cast<const float*>(frame.buffers[buffer]) + offset +
                                     destination.first_row * stride + destination.first_column;
        product.companions.strides[k] = stride;
      }
      prepared_.kernel.run(product, prepared_.choice.blocking, region, scratch);
    }
  }

 private:
  struct Destination {
    const BoundProduct& step;
    const Frame& frame;
    std::int64_t first_row;
    std::int64_t first_column;
  };

  struct Companion {
    BufferId buffer = 0;
    std::int64_t offset = 0, stride = 0;
  };

  /// Neighbouring units that make up one region.
  struct Piece {
    std::int64_t batch;
    Region region;
    std::int64_t units;
  };

  [[nodiscard]] Piece piece_at(std::int64_t unit, std::int64_t end) const {
    const ProductChoice& choice = prepared_.choice;
    const std::int64_t in_line = choice.units_run_down ? down_ : across_;
    const std::int64_t lines = choice.units_run_down ? across_ : down_;
    const std::int64_t line = unit / in_line % lines;
    const std::int64_t first = unit % in_line;
    const std::int64_t last = std::min(first + end - unit, in_line);
    const Region units = choice.units_run_down ? Region{first, last, line, line + 1}
                                               : Region{line, line + 1, first, last};
    return {
        unit / in_line / lines,
        {units.row_begin * choice.region_rows, std::min(units.row_end * choice.region_rows, rows_),
         units.column_begin * choice.region_columns,
         std::min(units.column_end * choice.region_columns, prepared_.problem.product.columns)},
        last - first};
  }

  [[nodiscard]] Product product_of(std::int64_t batch, const Frame& frame) const {
    Product product = prepared_.problem.product_of(batch, frame);
    product.packed = prepared_.packed(batch, frame);
    return product;
  }

  [[nodiscard]] bool streams_weights() const {
    const ProductMethod method = prepared_.choice.blocking.method;
    return method == ProductMethod::PackLeft || method == ProductMethod::PackRight ||
           tile_side(method) > 0;
  }

  [[nodiscard]] std::int64_t out_columns() const {
    const ProductProblem& problem = prepared_.problem;
    return problem.is_conv ? problem.operands.out.sizes[1] : problem.product.columns;
  }

  static void finish(const void* context, const Region& in_batch, const float* values,
                     std::int64_t stride) {
    const auto& [step, frame, first_row, first_column] = *static_cast<const Destination*>(context);
    const Region region{first_row + in_batch.row_begin, first_row + in_batch.row_end,
                        first_column + in_batch.column_begin, first_column + in_batch.column_end};
    if (const auto& epilogue = step.epilogue_) {
      epilogue->function(frame.buffers, epilogue->buffer_ids.data(), frame.symbols, &region, values,
                         stride);
      return;
    }
    const std::int64_t columns = step.out_columns();
    float* out = step.prepared_.problem.operands.out.data(frame) + region.column_begin;
    for (std::int64_t row = region.row_begin; row < region.row_end; ++row, values += stride) {
      std::memcpy(out + (row * columns), values,
                  (region.column_end - region.column_begin) * sizeof(float));
    }
  }

  Prepared prepared_;
  std::optional<Epilogue> epilogue_;
  std::vector<Companion> companions_;
  std::int64_t rows_ = 0;
  std::int64_t down_ = 0;
  std::int64_t across_ = 0;
};

/// A unit is one panel.
class BoundPacking final : public BoundStep {
 public:
  BoundPacking(const ProductCall& call, const ProductSettings& settings,
               std::span<const std::int64_t> hints)
      : prepared_(call, settings, hints, 1),
        batches_(prepared_.problem.is_conv ? prepared_.problem.batches : 1),
        panels_(divide_up(prepared_.problem.product.columns, prepared_.kernel.panel)) {}

  [[nodiscard]] Work work() const override {
    return {.units = batches_ * panels_, .cycles = batches_ * prepared_.packed_floats()};
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* /*scratch*/) const override {
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t batch = unit / panels_;
      prepared_.kernel.pack(prepared_.problem.product_of(batch, frame), prepared_.choice.blocking,
                            unit % panels_ * prepared_.kernel.panel,
                            prepared_.packed(batch, frame));
    }
  }

 private:
  Prepared prepared_;
  std::int64_t batches_;
  std::int64_t panels_;
};

}  // namespace

std::shared_ptr<const Step> product_step(ProductCall call, ProductSettings settings,
                                         std::optional<Epilogue> epilogue) {
  return make_step([call = std::move(call), settings, epilogue = std::move(epilogue)](
                       std::span<const std::int64_t> symbols, int threads) {
    return std::make_unique<BoundProduct>(call, settings, epilogue, symbols, threads);
  });
}

std::shared_ptr<const Step> packing_step(ProductCall call, ProductSettings settings,
                                         std::vector<std::int64_t> hints) {
  // The left operand may have no memory yet, and is not read.
  call.left.buffer = call.right.buffer;
  call.right_zeros.reset();
  return make_step([call = std::move(call), settings, hints = std::move(hints)](
                       std::span<const std::int64_t> /*symbols*/, int /*threads*/) {
    return std::make_unique<BoundPacking>(call, settings, hints);
  });
}

}  // namespace braze
