#include <cmath>
#include <memory>
#include <numbers>

#include "codegen_cpu/kernels/kernels.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"

namespace braze::codegen_cpu {
namespace {

/// A plan with the memory that it points to.
struct OwnedPlan {
  FftPlan plan{};
  std::vector<std::int64_t> radices;
  std::vector<double> roots;
  std::vector<float> narrow_roots;
};

std::vector<std::int64_t> radices_of(std::int64_t points) {
  std::vector<std::int64_t> radices;
  for (; points % 4 == 0; points /= 4) radices.push_back(4);
  for (std::int64_t radix = 2; points > 1; ++radix) {
    for (; points % radix == 0; points /= radix) radices.push_back(radix);
  }
  return radices;
}

/// Exact at quarter turns.
std::vector<double> roots_of_unity(std::int64_t length, bool inverse) {
  std::vector<double> roots;
  for (std::int64_t k = 0; k < length; ++k) {
    const long double angle = (inverse ? 2 : -2) * std::numbers::pi_v<long double> * k / length;
    for (const long double part : {std::cos(angle), std::sin(angle)})
      roots.push_back(static_cast<double>(4 * k % length == 0 ? std::round(part) : part));
  }
  return roots;
}

std::shared_ptr<const OwnedPlan> make_plan(const TensorType& in, const TensorType& out,
                                           bool inverse) {
  const auto width = [](const TensorType& type) {
    return numel(std::span(type.shape).subspan(1)).constant_term();
  };
  const std::int64_t length = (inverse ? out : in).shape[1].constant_term();
  const bool is_real = in.shape.size() != out.shape.size();
  const std::int64_t points = is_real && length % 2 == 0 ? length / 2 : length;
  auto owned = std::make_shared<OwnedPlan>();
  owned->radices = radices_of(points);
  owned->roots = roots_of_unity(length, inverse);
  owned->plan = {length,
                 width(in),
                 width(out),
                 points,
                 inverse,
                 is_real,
                 owned->radices.data(),
                 owned->roots.data()};
  if (in.dtype == DType::F32) {
    owned->narrow_roots.assign(owned->roots.begin(), owned->roots.end());
    owned->plan.roots = owned->narrow_roots.data();
  }
  return owned;
}

}  // namespace

Step fft_step(TensorRef in, TensorRef out, node::Fft settings, Isa isa) {
  const auto owned = make_plan(in.type, out.type, settings.inverse);
  const FloatKernels* kernels =
      in.type.dtype == DType::F64 ? kernels_for(isa).float64 : kernels_for(isa).float32;
  return [in = std::move(in), out = std::move(out), owned, kernels](
             std::span<const std::int64_t> symbols, int /*threads*/) {
    const Operand from(in, symbols), to(out, symbols);
    const std::int64_t lanes = kernels->gemm.lanes, rows = from.sizes[0];
    // A unit is a row for each lane.
    const auto transform = [=](const Frame& frame, std::int64_t begin, std::int64_t end,
                               std::byte* scratch) {
      const FftPlan& plan = owned->plan;
      for (std::int64_t row = begin * lanes; row < end * lanes; row += lanes) {
        kernels->fft(plan, from.address(frame, row * plan.in_width),
                     to.address(frame, row * plan.out_width), std::min(lanes, rows - row), scratch);
      }
    };
    const std::int64_t units = divide_up(rows, lanes), points = owned->plan.points;
    const std::int64_t vectors = 2 * (2 * points + FftPlan::kPadding);
    return BoundStep{
        {.units = units,
         .cycles = as_cycles(units * points * (20 + 3 * std::log2(points))),
         .scratch_bytes = static_cast<std::size_t>(vectors * lanes * byte_size(from.dtype))},
        transform};
  };
}

}  // namespace braze::codegen_cpu
