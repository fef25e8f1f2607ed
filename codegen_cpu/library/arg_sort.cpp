#include <algorithm>
#include <bit>
#include <limits>

#include "codegen_cpu/kernels/kernels.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"

namespace braze::codegen_cpu {
namespace {

/// A part of a row costs a few passes over all of it, so only a long row is cut, and only so often.
constexpr std::int64_t kShortestPart = 1 << 14;
constexpr std::int64_t kMostParts = 8;

std::uint64_t infinity_bits(DType dtype) {
  switch (dtype) {
    case DType::F16:
      return 0x7C00;
    case DType::BF16:
      return 0x7F80;
    case DType::F32:
      return std::bit_cast<std::uint32_t>(std::numeric_limits<float>::infinity());
    case DType::F64:
      return std::bit_cast<std::uint64_t>(std::numeric_limits<double>::infinity());
    default:
      return 0;
  }
}

Operand with_axis_last(Operand operand, int axis) {
  for (auto* list : {&operand.sizes, &operand.strides}) {
    std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
  }
  return operand;
}

Sort describe_sort(const Operand& in, const Operand& out, bool descending) {
  const int bytes = byte_size(in.dtype);
  const std::uint64_t sign = std::uint64_t{1} << (8 * bytes - 1);
  const bool is_signed = is_integer(in.dtype) && !is_unsigned(in.dtype);
  const bool is_narrow = bytes <= 4 && in.sizes.back() <= std::numeric_limits<std::int32_t>::max();
  return {.length = in.sizes.back(),
          .value_stride = in.strides.back(),
          .position_stride = out.strides.back(),
          .value_bytes = bytes,
          .word_bytes = is_narrow ? 4 : 8,
          .infinity = infinity_bits(in.dtype),
          .flip = (descending ? sign | (sign - 1) : 0) ^ (is_signed ? sign : 0)};
}

/// A unit is a row. If there are too few of those, it is a range of the places in one.
BoundStep bind_arg_sort(const Operand& in, const Operand& out, const node::ArgSort& settings,
                        Isa isa, int threads) {
  const std::int64_t count = out.sizes.back();
  if (count > in.sizes.back())
    fail(ErrorKind::Runtime, "cannot select {} of {} elements", count, in.sizes.back());
  if (out.empty()) return {{.units = 0}};
  const Sort sort = describe_sort(in, out, settings.descending);
  const std::int64_t rows = out.element_count() / count;
  const std::int64_t wanted = settings.only_last ? 1 : count;
  const std::int64_t parts =
      std::clamp(std::min(threads / rows, wanted / kShortestPart), std::int64_t{1}, kMostParts);
  const auto sort_units = [=, kernel = kernels_for(isa).rows.sort](
                              const Frame& frame, std::int64_t begin, std::int64_t end,
                              std::byte* scratch) {
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const auto place = [&](std::int64_t part) { return count - wanted + wanted * part / parts; };
      const auto [row, first, last] =
          parts == 1 ? std::array{unit, count - wanted, count}
                     : std::array{unit / parts, place(unit % parts), place(unit % parts + 1)};
      kernel(sort, in.address(frame, offset_of(row, in, in.rank() - 1)),
             out.data<std::int64_t>(frame) + offset_of(row, out, out.rank() - 1), first, last,
             scratch);
    }
  };
  return {{.units = rows * parts,
           .cycles = as_cycles(rows * (50 + 3.0 * sort.length + 20.0 * wanted)),
           .scratch_bytes =
               static_cast<std::size_t>(4 * (sort.length + Sort::kPadding) * sort.word_bytes)},
          sort_units};
}

}  // namespace

Step arg_sort_step(TensorRef in, TensorRef out, node::ArgSort settings, Isa isa) {
  return [in = std::move(in), out = std::move(out), settings, isa](
             std::span<const std::int64_t> symbols, int threads) {
    return bind_arg_sort(with_axis_last({in, symbols}, settings.axis),
                         with_axis_last({out, symbols}, settings.axis), settings, isa, threads);
  };
}

}  // namespace braze::codegen_cpu
