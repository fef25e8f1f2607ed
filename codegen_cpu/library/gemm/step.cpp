#include "codegen_cpu/library/gemm/step.h"

#include <algorithm>
#include <cstring>

#include "codegen_cpu/library/gemm/prologue.h"

namespace braze::codegen_cpu {
namespace {

/// For a depth of 0, which a size that depends on data may be.
constexpr GemmKernel kEmptySums{
    1,
    1,
    1,
    [](const Gemm& gemm, const Blocking&) { return gemm.columns * sizeof(double); },
    [](const Gemm& gemm, const Blocking&, const Region& region, std::byte* scratch) {
      std::memset(scratch, 0, gemm.columns * sizeof(double));
      gemm.finish(gemm.context, region, scratch, 0);
    },
    nullptr,
    nullptr};

/// A GEMM with its sizes and its algorithm.
class Prepared {
 public:
  Prepared(const GemmCall& call, const GemmSettings& settings,
           std::span<const std::int64_t> symbols, int threads)
      : problem(call, symbols), kernel(gemm_kernel(call, settings.isa)), packed_(settings.packed) {
    if (problem.rows == 0) return;
    if (problem.gemm.channels == 0) {
      kernel = kEmptySums;
      choice = {{GemmMethod::ScaledRows, 0, 0, 0}, problem.rows, problem.gemm.columns};
      return;
    }
    const GemmAlgorithm algorithm = algorithm_for(settings.algorithm, threads);
    problem.prepare_for(algorithm.method);
    choice = partition_gemm(problem, kernel, algorithm, threads);
  }

  [[nodiscard]] std::int64_t packed_floats() const {
    return problem.packed_floats(choice.blocking.method, kernel);
  }

  /// Null if the algorithm is not prepacked. The batches of a matmul then share their right
  /// operand.
  [[nodiscard]] float* packed(std::int64_t batch, const Frame& frame) const {
    if (packed_ < 0) return nullptr;
    return static_cast<float*>(frame.buffers[packed_]) +
           (problem.is_conv ? batch * packed_floats() : 0);
  }

  GemmProblem problem;
  GemmKernel kernel;
  GemmPartition choice;

 private:
  [[nodiscard]] GemmAlgorithm algorithm_for(std::optional<GemmAlgorithm> wanted,
                                            int threads) const {
    if (wanted && wanted->prepacked) return *wanted;
    const std::vector<GemmAlgorithm> algorithms =
        rank_algorithms(problem, kernel, Prepacking::Never, threads);
    return wanted && std::ranges::count(algorithms, *wanted) > 0 ? *wanted : algorithms.front();
  }

  BufferId packed_;
};

class BoundGemm {
 public:
  BoundGemm(const GemmCall& call, const GemmSettings& settings, std::optional<Epilogue> epilogue,
            const std::optional<OperandKernel>& prologue, std::span<const std::int64_t> symbols,
            int threads)
      : prepared_(call, settings, symbols, threads), epilogue_(std::move(epilogue)) {
    if (prepared_.problem.rows == 0) return;
    if (prologue && prepared_.problem.gemm.channels > 0)
      prologue_.emplace(*prologue, prepared_.problem, prepared_.kernel,
                        prepared_.choice.blocking.method, symbols);
    rows_ = prepared_.problem.rows_for(prepared_.choice.blocking.method);
    down_ = divide_up(rows_, prepared_.choice.region_rows);
    across_ = divide_up(prepared_.problem.gemm.columns, prepared_.choice.region_columns);
    if (!epilogue_ && !call.is_float64())
      epilogue_operands_.push_back({call.out.buffer, call.out.offset.evaluate(symbols),
                                    out_columns(), byte_size(call.out.type.dtype)});
    for (const RowsInMemory& rows :
         epilogue_ ? epilogue_->epilogue_operands : std::vector<RowsInMemory>())
      epilogue_operands_.push_back({rows.buffer, rows.offset.evaluate(symbols),
                                    rows.stride.evaluate(symbols), byte_size(rows.dtype)});
    epilogue_operands_.resize(
        std::min<std::size_t>(epilogue_operands_.size(), EpilogueOperands::kMost));
  }

  [[nodiscard]] BoundStep::Work work() const {
    if (rows_ == 0) return {.units = 0};
    const GemmProblem& problem = prepared_.problem;
    const GemmPartition& choice = prepared_.choice;
    const auto elements = static_cast<double>(problem.operands.out.element_count());
    return {.units = problem.batches * down_ * across_,
            .cycles = as_cycles(choice.cycles + (prologue_ ? prologue_->cycles() : 0) +
                                (epilogue_ ? epilogue_->cycles_per_element * elements : 0)),
            .scratch_bytes = prepared_.kernel.scratch_bytes(problem.gemm, choice.blocking) +
                             (prologue_ ? prologue_->scratch_bytes() : 0),
            .needs_long_ranges = choice.needs_long_ranges};
  }

  [[nodiscard]] bool streams_weights() const {
    const GemmMethod method = prepared_.choice.blocking.method;
    return rows_ > 0 && !prologue_ &&
           (method == GemmMethod::PackLeft || method == GemmMethod::PackRight ||
            method == GemmMethod::Tiles || tile_side(method) > 0);
  }

  [[nodiscard]] MemoryRuns first_weights(const Frame& frame, std::int64_t begin,
                                         std::int64_t end) const {
    const Piece piece = piece_at(begin, end);
    return prepared_.kernel.first_weights(gemm_of(piece.batch, frame), prepared_.choice.blocking,
                                          piece.region);
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* scratch) const {
    const GemmProblem& problem = prepared_.problem;
    for (std::int64_t unit = begin; unit < end;) {
      const auto [batch, region, units] = piece_at(unit, end);
      unit += units;
      const Destination destination{*this, frame, problem.first_row(batch),
                                    problem.first_column(batch)};
      Gemm gemm = gemm_of(batch, frame);
      gemm.upcoming =
          unit < end && streams_weights() ? first_weights(frame, unit, end) : frame.upcoming;
      gemm.finish = finish;
      gemm.context = &destination;
      if (!epilogue_ && gemm.columns % prepared_.kernel.lanes == 0) {
        gemm.out_stride = out_columns();
        gemm.out = problem.operands.out.address(
            frame, destination.first_column + destination.first_row * gemm.out_stride);
      }
      for (const auto& [buffer, offset, stride, bytes] : epilogue_operands_) {
        const std::int64_t first =
            offset + destination.first_row * stride + destination.first_column;
        gemm.epilogue_operands.rows[gemm.epilogue_operands.count++] = {
            static_cast<const char*>(frame.buffers[buffer]) + first * bytes, stride * bytes, bytes};
      }
      if (prologue_) {
        prologue_->run(prepared_.kernel, gemm, prepared_.choice.blocking, region, frame, scratch);
      } else {
        prepared_.kernel.run(gemm, prepared_.choice.blocking, region, scratch);
      }
    }
  }

 private:
  struct Destination {
    const BoundGemm& step;
    const Frame& frame;
    std::int64_t first_row;
    std::int64_t first_column;
  };

  struct EpilogueOperand {
    BufferId buffer = 0;
    std::int64_t offset = 0, stride = 0, bytes = 0;
  };

  /// Neighbouring units that make up one region.
  struct Piece {
    std::int64_t batch;
    Region region;
    std::int64_t units;
  };

  [[nodiscard]] Piece piece_at(std::int64_t unit, std::int64_t end) const {
    const GemmPartition& choice = prepared_.choice;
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
         std::min(units.column_end * choice.region_columns, prepared_.problem.gemm.columns)},
        last - first};
  }

  [[nodiscard]] Gemm gemm_of(std::int64_t batch, const Frame& frame) const {
    Gemm gemm = prepared_.problem.gemm_of(batch, frame);
    gemm.packed = prepared_.packed(batch, frame);
    return gemm;
  }

  [[nodiscard]] std::int64_t out_columns() const {
    const GemmProblem& problem = prepared_.problem;
    return problem.is_conv ? problem.operands.out.sizes[1] : problem.gemm.columns;
  }

  static void finish(const void* context, const Region& in_batch, const void* values,
                     std::int64_t stride) {
    const auto& [step, frame, first_row, first_column] = *static_cast<const Destination*>(context);
    const Region region{first_row + in_batch.row_begin, first_row + in_batch.row_end,
                        first_column + in_batch.column_begin, first_column + in_batch.column_end};
    finish_region(step.epilogue_, step.prepared_.problem.operands.out, step.out_columns(), frame,
                  region, values, stride);
  }

  Prepared prepared_;
  std::optional<Epilogue> epilogue_;
  std::optional<BoundPrologue> prologue_;
  std::vector<EpilogueOperand> epilogue_operands_;
  std::int64_t rows_ = 0;
  std::int64_t down_ = 0;
  std::int64_t across_ = 0;
};

}  // namespace

void finish_region(const std::optional<Epilogue>& epilogue, const Operand& out,
                   std::int64_t columns, const Frame& frame, const Region& region,
                   const void* values, std::int64_t stride) {
  if (epilogue) {
    epilogue->function(frame.buffers, epilogue->buffer_ids.data(), frame.symbols, &region, values,
                       stride);
    return;
  }
  const std::int64_t bytes = byte_size(out.dtype);
  const auto* from = static_cast<const std::byte*>(values);
  auto* to =
      static_cast<std::byte*>(out.address(frame, region.row_begin * columns + region.column_begin));
  for (std::int64_t k = 0; k < region.row_end - region.row_begin; ++k) {
    std::memcpy(to + k * columns * bytes, from + k * stride * bytes,
                (region.column_end - region.column_begin) * bytes);
  }
}

Step gemm_step(GemmCall call, GemmSettings settings, std::optional<Epilogue> epilogue,
               std::optional<OperandKernel> prologue) {
  return [call = std::move(call), settings, epilogue = std::move(epilogue),
          prologue = std::move(prologue)](std::span<const std::int64_t> symbols, int threads) {
    const auto gemm =
        std::make_shared<const BoundGemm>(call, settings, epilogue, prologue, symbols, threads);
    BoundStep bound{gemm->work(), std::bind_front(&BoundGemm::run, gemm)};
    if (gemm->streams_weights())
      bound.first_weights = std::bind_front(&BoundGemm::first_weights, gemm);
    return bound;
  };
}

Step packing_step(GemmCall call, GemmSettings settings, std::vector<std::int64_t> hints) {
  // The left operand may have no memory yet, and is not read.
  call.left.buffer = call.right.buffer;
  call.right_zeros.reset();
  return [call = std::move(call), settings, hints = std::move(hints)](
             std::span<const std::int64_t> /*symbols*/, int /*threads*/) {
    // A unit is one panel.
    const auto prepared = std::make_shared<const Prepared>(call, settings, hints, 1);
    const std::int64_t batches = prepared->problem.is_conv ? prepared->problem.batches : 1;
    const std::int64_t panels = divide_up(prepared->problem.gemm.columns, prepared->kernel.panel);
    return BoundStep{
        {.units = batches * panels, .cycles = batches * prepared->packed_floats()},
        [=](const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* /*scratch*/) {
          for (std::int64_t unit = begin; unit < end; ++unit) {
            prepared->kernel.pack(prepared->problem.gemm_of(unit / panels, frame),
                                  prepared->choice.blocking, unit % panels * prepared->kernel.panel,
                                  prepared->packed(unit / panels, frame));
          }
        }};
  };
}

}  // namespace braze::codegen_cpu
