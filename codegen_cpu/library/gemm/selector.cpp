#include "codegen_cpu/library/gemm/selector.h"

#include <fmt/ranges.h>

#include "codegen_cpu/library/gemm/timing.h"
#include "graph/ir/printer.h"

namespace braze::codegen_cpu {
namespace {

/// AMX slows down far more than FMA does when the core's other thread is busy.
constexpr double kLeastSplitGain = 1.3;

Prepacking prepacking_for(const GemmCall& call, const Program& program) {
  const TensorRef& right = call.right;
  if (call.is_weight_gradient || right.offset.uses(AtomKind::Symbol)) return Prepacking::Never;
  const std::size_t batch_rank = call.conv ? 0 : right.strides.size() - 2;
  for (std::size_t axis = 0; axis < right.strides.size(); ++axis) {
    const Expr& extent = right.type.shape[axis];
    const bool fits = axis < batch_rank ? extent == 1 || right.strides[axis] == 0
                                        : extent.is_constant() && right.strides[axis].is_constant();
    if (!fits) return Prepacking::Never;
  }
  return program.buffers[right.buffer].is_frozen() ? Prepacking::Once : Prepacking::OnEachCall;
}

/// All that a selection depends on, in this program.
std::string description_of(const GemmCall& call, Prepacking prepacking) {
  std::string text =
      graph::to_string(call.conv ? NodeKind(*call.conv) : node::Matmul{call.weights});
  if (call.right_zeros) text += " with zeros";
  if (call.is_weight_gradient) text += " for " + to_string(call.out.type);
  for (const TensorRef* tensor : {&call.left, &call.right}) {
    text += fmt::format(" {} {}", to_string(tensor->type), to_string(tensor->strides));
  }
  return fmt::format("{} {}", text,
                     std::array{"plain", "static", "frozen"}.at(static_cast<int>(prepacking)));
}

/// Whether the tile kernels for float32 suit this call.
bool may_split(const GemmCall& call, std::span<const std::int64_t> hints, Prepacking prepacking,
               Isa isa) {
  if (call.left.type.dtype != DType::F32 || call.weights != WeightFormat::F32 ||
      call.is_weight_gradient || !has_gemm_kernel(call, isa))
    return false;
  const GemmProblem problem(call, hints);
  // Filters with their taps innermost take long to pack.
  const bool packs_slowly = problem.gemm.taps > 1 && problem.gemm.right_channel_stride != 1;
  return problem.rows > GemmKernel::kMostStreamingRows && problem.gemm.channels > 0 &&
         !problem.is_depthwise && (prepacking == Prepacking::Once || !packs_slowly);
}

std::string operands_of(const GemmCall& call, Isa isa) {
  const char* unit = host_has_amx(isa) ? "AMX" : "AVX512-BF16";
  if (call.is_integer()) {
    if (call.tile_terms > 0) return "; 8-bit integers with AMX";
    return host_has_vnni(isa) ? "; int8 with VNNI" : "; int8 without VNNI";
  }
  std::string text =
      call.is_weight_gradient ? "; the weight's gradient, from the image where it lies" : "";
  if (call.is_float64()) return text;
  const WeightFormat left = plain_format(call.left.type.dtype);
  if (left != WeightFormat::F32) {
    text += fmt::format("; {} with {}", traits(left).name, unit);
  } else if (call.tile_terms > 0) {
    constexpr std::array kSplits{"rounded to bfloat16", "as two bfloat16 terms",
                                 "as three bfloat16 terms"};
    text += fmt::format("; float32 {} with {}", kSplits.at(call.tile_terms - 1), unit);
  }
  if (call.weights != left) text += fmt::format("; reading {} weights", traits(call.weights).name);
  return text;
}

}  // namespace

std::optional<GemmCall> as_gemm(const Call& call) {
  const auto* conv = std::get_if<node::Conv>(&call.callee);
  const std::vector<TensorRef>& in = call.arguments;
  if (const auto* gradient = std::get_if<node::ConvWeightGradient>(&call.callee))
    return GemmCall{gradient->conv,         in[1], in[0], call.results[0], {},
                    gradient->conv.weights, true};
  if (!is_gemm(call.callee)) return std::nullopt;
  return GemmCall{conv != nullptr ? std::optional(*conv) : std::nullopt,
                  in[0],
                  in[1],
                  call.results[0],
                  in.size() > 2 ? std::optional(in[2]) : std::nullopt,
                  weight_format(call.callee)};
}

const Selection& GemmSelector::select(const GemmCall& call, const Program& program,
                                      bool must_be_ours) {
  // A GEMM that runs only once has nothing to gain from packing.
  const Prepacking prepacking = program.buffers[call.out.buffer].is_frozen()
                                    ? Prepacking::Never
                                    : prepacking_for(call, program);
  const std::string description = description_of(call, prepacking);
  auto found = known_.find(description);
  if (found == known_.end()) {
    GemmCall own = call;
    own.tile_terms = tile_terms_for(call, program.hints, prepacking);
    found = known_.emplace(description, choose(own, program.hints, prepacking, description)).first;
    found->second.tile_terms = own.tile_terms;
    found->second.has_frozen_weights = prepacking == Prepacking::Once;
  }
  return must_be_ours && !found->second.is_ours ? for_epilogue_ : found->second;
}

int GemmSelector::tile_terms_for(GemmCall call, std::span<const std::int64_t> hints,
                                 Prepacking prepacking) const {
  if (fits_tiles(call.left.type.dtype, isa_)) {
    // Vector registers can take pairs from where they lie, which saves packing the left operand.
    return !host_has_amx(isa_) && call.weights == WeightFormat::BF16 && lies_in_pairs(call) ? 0 : 1;
  }
  // PyTorch's setting is not for convolutions.
  const MatmulPrecision precision = call.conv ? MatmulPrecision::Highest : precision_;
  const int terms = precision == MatmulPrecision::Medium ? 1
                    : precision == MatmulPrecision::High ? 2
                                                         : 3;
  if (!(terms == 1 ? fits_tiles(DType::BF16, isa_) : host_has_amx(isa_)) ||
      precision_ == MatmulPrecision::Ieee || !may_split(call, hints, prepacking, isa_))
    return 0;
  const auto price = [&] {
    const GemmProblem problem(call, hints);
    const GemmKernel kernel = gemm_kernel(call, isa_);
    return price_algorithm(problem, kernel, rank_algorithms(problem, kernel, prepacking)[0],
                           prepacking);
  };
  const double plain = price();
  call.tile_terms = terms;
  return price() * (terms == 3 ? kLeastSplitGain : 1) < plain ? terms : 0;
}

Selection GemmSelector::choose(const GemmCall& call, std::span<const std::int64_t> hints,
                               Prepacking prepacking, const std::string& description) const {
  if (const DType dtype = call.left.type.dtype; is_half(dtype) && !fits_tiles(dtype, isa_))
    fail(ErrorKind::Unsupported, "this processor cannot multiply {} operands without widening them",
         dtype_name(dtype));
  if (!has_gemm_kernel(call, isa_)) {
    ensure(!call.is_float64(), "no kernel does this convolution in float64");
    return {.is_ours = false, .reason = "oneDNN, as braze has no kernel for these settings"};
  }
  const GemmProblem problem(call, hints);
  if (problem.rows == 0 || problem.gemm.channels == 0) return {.reason = "empty"};
  const std::string size =
      fmt::format("{} x {} x {}", problem.rows, problem.gemm.columns,
                  problem.gemm.channels * problem.gemm.taps * (call.has_pairs() ? 2 : 1));
  const std::vector<GemmAlgorithm> algorithms =
      rank_algorithms(problem, gemm_kernel(call, isa_), prepacking);
  // Narrow operands, tiles and a weight's gradient have one algorithm only. oneDNN has no float64.
  if (!autotune_ || call.weights != WeightFormat::F32 || call.is_weight_gradient ||
      call.is_float64() || call.tile_terms > 0) {
    return {
        .algorithm = algorithms[0].prepacked ? std::optional(algorithms[0]) : std::nullopt,
        .reason = fmt::format("{}: {}{}", size, describe(algorithms[0]), operands_of(call, isa_))};
  }
  const std::vector<Timing> timings =
      time_gemm(call, hints, algorithms, prepacking, isa_, description, cache_);
  std::vector<std::string> results;
  results.reserve(timings.size());
  for (const auto& [algorithm, seconds] : timings) {
    results.push_back(
        fmt::format("{} {:.1f} us", algorithm ? name(*algorithm) : "oneDNN", seconds * 1e6));
  }
  return {.is_ours = timings[0].algorithm.has_value(),
          .algorithm = timings[0].algorithm,
          .reason = fmt::format("{}: the fastest when timed: {}", size, fmt::join(results, ", "))};
}

}  // namespace braze::codegen_cpu
