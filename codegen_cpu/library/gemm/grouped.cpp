#include "codegen_cpu/library/gemm/grouped.h"

#include <algorithm>
#include <cstring>

#include "codegen_cpu/kernels/kernels.h"

namespace braze::codegen_cpu {
namespace {

/// With this many rows, multiplying takes longer than reading the weights.
constexpr std::int64_t kEnoughRows = 48;
/// From here on, tiles gain more than it costs to widen the weights. It is an estimate.
constexpr double kFewestTileRows = 32;
constexpr double kCyclesPerByte = 0.1;
/// A generous share of the last-level cache. The system's figure counts cores that we do not have.
constexpr std::int64_t kCacheOfThread = 16 << 20;

/// The result, and which of its rows meet which matrix.
class Runs {
 public:
  Runs(Operand out, std::optional<Operand> ends, std::optional<Epilogue> epilogue)
      : out_(std::move(out)), ends_(std::move(ends)), epilogue_(std::move(epilogue)) {}

  [[nodiscard]] std::int64_t rows() const { return out_.sizes[0]; }
  [[nodiscard]] std::int64_t columns() const { return out_.sizes[1]; }
  [[nodiscard]] double matrices_read() const {
    return static_cast<double>(ends_ ? std::min(ends_->sizes[0], rows()) : 1);
  }
  [[nodiscard]] double finishing_cycles() const {
    return (epilogue_ ? epilogue_->cycles_per_element : 0) *
           static_cast<double>(out_.element_count());
  }
  [[nodiscard]] std::size_t scratch_bytes() const { return ends_ ? columns() * sizeof(float) : 0; }

  /// The context of finish(), for a kernel that counts its rows from `first_row`.
  struct Destination {
    const Runs& runs;
    const Frame& frame;
    std::int64_t first_row;
  };

  static void finish(const void* context, const Region& in_run, const void* values,
                     std::int64_t stride) {
    const auto& [runs, frame, first_row] = *static_cast<const Destination*>(context);
    const Region region{first_row + in_run.row_begin, first_row + in_run.row_end,
                        in_run.column_begin, in_run.column_end};
    finish_region(runs.epilogue_, runs.out_, runs.columns(), frame, region, values, stride);
  }

  /// Calls `multiply(matrix, destination, region)` for each run's part of `region`.
  void each(const Frame& frame, const Region& region, std::byte* scratch,
            const auto& multiply) const {
    std::int64_t first = region.row_begin;
    const auto up_to = [&](std::int64_t end) {
      return Region{0, end - first, region.column_begin, region.column_end};
    };
    for (std::int64_t matrix = 0; matrix < (ends_ ? ends_->sizes[0] : 1); ++matrix) {
      const std::int64_t end =
          std::min(ends_ ? ends_->data<std::int32_t>(frame)[matrix] : rows(), region.row_end);
      if (end <= first) continue;
      multiply(matrix, Destination{*this, frame, first}, up_to(end));
      first = end;
    }
    if (first == region.row_end) return;
    const Destination rest{*this, frame, first};
    finish(&rest, up_to(region.row_end), std::memset(scratch, 0, scratch_bytes()), 0);
  }

 private:
  Operand out_;
  std::optional<Operand> ends_;
  std::optional<Epilogue> epilogue_;
};

/// A unit is one panel of one part of the rows.
class BoundQuantized {
 public:
  BoundQuantized(const node::QuantizedMatmul& settings, std::vector<Operand> in, Runs runs, Isa isa,
                 int threads, bool bypasses_caches)
      : settings_(settings),
        bypasses_caches_(bypasses_caches),
        in_(std::move(in)),
        runs_(std::move(runs)),
        kernel_(host_has_vnni(isa) ? kernels_for(isa).quantized_vnni : kernels_for(isa).quantized),
        products_per_cycle_(vector_bytes(isa) * (settings.rounds_left ? 1.0 : 0.25)) {
    // By all rows and not by a thread's, as the two kernels round differently.
    if (settings.rounds_left && host_has_amx(isa) &&
        static_cast<double>(runs_.rows()) >= kFewestTileRows * runs_.matrices_read()) {
      kernel_ = avx512::kAmxKernels.quantized;
      products_per_cycle_ *= 3;
    }
    // Threads that share rows each round them, so the rows are cut first.
    const double most = static_cast<double>(runs_.rows()) / kEnoughRows / runs_.matrices_read();
    for (int parts = 2; parts <= threads && parts <= most; ++parts) {
      if (threads % parts == 0) parts_ = parts;
    }
  }

  [[nodiscard]] BoundStep::Work work() const {
    if (runs_.rows() == 0) return {.units = 0};
    const auto weights = static_cast<double>(runs_.columns() * depth());
    const double reading = runs_.matrices_read() * weights * settings_.bits / 8 * kCyclesPerByte;
    const double multiplying = weights * static_cast<double>(runs_.rows()) / products_per_cycle_;
    return {.units = parts_ * panels(),
            .cycles = as_cycles(std::max(reading, multiplying) + runs_.finishing_cycles()),
            .scratch_bytes =
                std::max(kernel_.scratch_bytes(runs_.rows(), depth()), runs_.scratch_bytes()),
            .needs_long_ranges =
                settings_.rounds_left && runs_.rows() > GemmKernel::kMostStreamingRows};
  }

  [[nodiscard]] MemoryRuns first_weights(const Frame& frame, std::int64_t begin,
                                         std::int64_t /*end*/) const {
    const std::int64_t words = in_[1].sizes[2] * kPackedColumns;
    return {in_[1].address(frame, begin % panels() * words), 1, 4 * words, 0};
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* scratch) const {
    for (std::int64_t part = begin / panels(); part * panels() < end; ++part) {
      const auto column = [&](std::int64_t unit) {
        return std::clamp<std::int64_t>((unit - part * panels()) * kPackedColumns, 0,
                                        runs_.columns());
      };
      const Region region{runs_.rows() * part / parts_, runs_.rows() * (part + 1) / parts_,
                          column(begin), column(end)};
      runs_.each(frame, region, scratch,
                 [&](std::int64_t matrix, const Runs::Destination& to, const Region& own) {
                   kernel_.run(gemm_of(matrix, to), own, scratch);
                 });
    }
  }

 private:
  [[nodiscard]] std::int64_t depth() const { return in_[0].sizes[1]; }
  [[nodiscard]] std::int64_t panels() const { return in_[1].sizes[1]; }

  [[nodiscard]] QuantizedGemm gemm_of(std::int64_t matrix, const Runs::Destination& to) const {
    const auto of_matrix = [&](std::size_t k) {
      return in_[k].address(to.frame, matrix * in_[k].strides[0]);
    };
    return {.left = in_[0].data(to.frame) + to.first_row * depth(),
            .words = static_cast<const std::int32_t*>(of_matrix(1)),
            .scales = of_matrix(2),
            .offsets = settings_.has_offsets(in_.size()) ? of_matrix(3) : nullptr,
            .factors = settings_.rounds_left ? in_[3].data(to.frame) : nullptr,
            .has_narrow_scales = in_[2].dtype == DType::BF16,
            .bypasses_caches = bypasses_caches_,
            .bits = settings_.bits,
            .depth = depth(),
            .group = depth() / in_[2].sizes[2],
            .finish = Runs::finish,
            .context = &to,
            .upcoming = to.frame.upcoming.first};
  }

  node::QuantizedMatmul settings_;
  bool bypasses_caches_;
  std::vector<Operand> in_;
  Runs runs_;
  QuantizedKernel kernel_;
  double products_per_cycle_;
  std::int64_t parts_ = 1;
};

/// A unit is one panel of all rows, so threads get equal shares however the rows are routed.
class BoundGrouped {
 public:
  /// `call` is the matmul of all rows with the first matrix.
  BoundGrouped(const GemmCall& call, std::int64_t matrix_stride, Runs runs, Isa isa,
               std::span<const std::int64_t> symbols)
      : problem_(call, symbols),
        kernel_(gemm_kernel(call, isa)),
        matrix_bytes_(matrix_stride * byte_size(call.right.type.dtype)),
        runs_(std::move(runs)) {
    if (problem_.rows == 0) return;
    const GemmMethod streaming =
        problem_.gemm.right_channel_stride == 1 ? GemmMethod::DotProducts : GemmMethod::ScaledRows;
    few_ = partition_gemm(problem_, kernel_, {streaming}, 1);
    few_.blocking.streamed = GemmKernel::kMostStreamingRows;
    many_ = partition_gemm(problem_, kernel_, {GemmMethod::PackRight}, 1);
  }

  [[nodiscard]] BoundStep::Work work() const {
    if (problem_.rows == 0) return {.units = 0};
    return {.units = divide_up(runs_.columns(), kernel_.panel),
            .cycles = as_cycles(std::max(few_.cycles * runs_.matrices_read(), many_.cycles) +
                                runs_.finishing_cycles()),
            .scratch_bytes = std::max({kernel_.scratch_bytes(problem_.gemm, few_.blocking),
                                       kernel_.scratch_bytes(problem_.gemm, many_.blocking),
                                       runs_.scratch_bytes()})};
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* scratch) const {
    const Region region{0, runs_.rows(), begin * kernel_.panel,
                        std::min(end * kernel_.panel, runs_.columns())};
    runs_.each(
        frame, region, scratch,
        [&](std::int64_t matrix, const Runs::Destination& to, const Region& own) {
          Gemm gemm = problem_.gemm_of(0, frame);
          gemm.left = static_cast<const float*>(gemm.left) + to.first_row * gemm.left_row_stride;
          gemm.right = static_cast<const std::byte*>(gemm.right) + matrix * matrix_bytes_;
          gemm.finish = Runs::finish;
          gemm.context = &to;
          kernel_.run(gemm, (own.row_end <= GemmKernel::kMostStreamingRows ? few_ : many_).blocking,
                      own, scratch);
        });
  }

 private:
  GemmProblem problem_;
  GemmKernel kernel_;
  std::int64_t matrix_bytes_;
  Runs runs_;
  GemmPartition few_, many_;
};

}  // namespace

Step grouped_matmul_step(node::GroupedMatmul settings, std::vector<TensorRef> arguments,
                         TensorRef out, Isa isa, std::optional<Epilogue> epilogue) {
  TensorRef first = arguments[1];
  first.type.shape.erase(first.type.shape.begin());
  first.strides.erase(first.strides.begin());
  const GemmCall call{std::nullopt, arguments[0], first, out, {}, settings.weights};
  return [call, arguments = std::move(arguments), out = std::move(out), isa,
          epilogue = std::move(epilogue)](std::span<const std::int64_t> symbols, int /*threads*/) {
    const auto bound = std::make_shared<const BoundGrouped>(
        call, arguments[1].strides[0].evaluate(symbols),
        Runs({out, symbols}, Operand(arguments[2], symbols), epilogue), isa, symbols);
    return BoundStep{bound->work(), std::bind_front(&BoundGrouped::run, bound)};
  };
}

Step quantized_matmul_step(node::QuantizedMatmul settings, std::vector<TensorRef> arguments,
                           TensorRef out, Isa isa, std::optional<Epilogue> epilogue,
                           std::int64_t all_weight_bytes) {
  // With SSE, a line is read in several passes.
  const bool may_bypass = settings.rounds_left && isa != Isa::Sse42 && host_streams_past_caches();
  return [settings, arguments = std::move(arguments), out = std::move(out), isa, may_bypass,
          all_weight_bytes,

          epilogue = std::move(epilogue)](std::span<const std::int64_t> symbols, int threads) {
    std::vector<Operand> in;
    for (const TensorRef& argument : arguments) in.emplace_back(argument, symbols);
    Runs runs({out, symbols}, settings.is_grouped ? std::optional(in.back()) : std::nullopt,
              epilogue);
    const auto bound = std::make_shared<const BoundQuantized>(
        settings, std::move(in), std::move(runs), isa, threads,
        may_bypass && all_weight_bytes > std::max(threads, 2) * kCacheOfThread);
    BoundStep step{bound->work(), std::bind_front(&BoundQuantized::run, bound)};
    if (!settings.is_grouped)
      step.first_weights = std::bind_front(&BoundQuantized::first_weights, bound);
    return step;
  };
}

std::string describe(const node::QuantizedMatmul& settings, Isa isa) {
  const char* products =
      !settings.rounds_left ? "widened in registers"
      : host_has_amx(isa)   ? "times rows that are rounded, with VNNI or for many rows with AMX"
      : host_has_vnni(isa)  ? "times rows that are rounded to 8 bits, with VNNI"
                            : "times rows that are rounded to 8 bits, without VNNI";
  return fmt::format("packed int{} weights in groups, {}{}", settings.bits, products,
                     settings.is_grouped ? "; only the matrices that have rows are read" : "");
}

}  // namespace braze::codegen_cpu
