#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"

namespace braze::codegen_cpu {
namespace {

__extension__ using Uint128 = unsigned __int128;

std::uint64_t infinity_bits(DType dtype) {
  switch (dtype) {
    case DType::F16:
      return 0x7C00;
    case DType::BF16:
      return 0x7F80;
    case DType::F32:
      return std::bit_cast<std::uint32_t>(std::numeric_limits<float>::infinity());
    default:
      return std::bit_cast<std::uint64_t>(std::numeric_limits<double>::infinity());
  }
}

/// Maps the bits of a value to an unsigned number that sorts to where the value belongs.
template <class Bits>
class SortKey {
 public:
  SortKey(DType dtype, bool descending)
      : is_float_(is_float(dtype)),
        infinity_(static_cast<Bits>(infinity_bits(dtype))),
        flip_((descending ? kOnes : 0) ^ (is_integer(dtype) && !is_unsigned(dtype) ? kSign : 0)) {}

  Bits operator()(Bits bits) const { return (is_float_ ? float_rank(bits) : bits) ^ flip_; }

 private:
  static constexpr Bits kOnes = std::numeric_limits<Bits>::max();
  static constexpr Bits kSign = kOnes / 2 + 1;

  /// Both zeros get one rank, and so do all NaNs.
  [[nodiscard]] Bits float_rank(Bits bits) const {
    const Bits magnitude = bits & (kSign - 1);
    if (magnitude > infinity_) return kOnes;
    return (bits & kSign) != 0 ? kSign - magnitude : kSign + magnitude;
  }

  bool is_float_;
  Bits infinity_;
  Bits flip_;
};

Operand with_axis_last(Operand operand, int axis) {
  for (auto* list : {&operand.sizes, &operand.strides}) {
    std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
  }
  return operand;
}

/// A unit is a row. An Entry holds a key above a position. No two are equal, so any sort is stable.
template <class Bits, class Entry>
BoundStep bind_entries(const Operand& in, const Operand& out, bool descending) {
  constexpr int kPositionBits = 4 * sizeof(Entry);
  // A heap of the best so far wins while few elements enter it.
  constexpr std::int64_t kHeapRatio = 32;
  if (out.empty()) return {{.units = 0}};
  const std::int64_t length = in.sizes.back();
  const std::int64_t count = out.sizes.back();
  const std::int64_t rows = out.element_count() / count;
  const auto sort_rows = [=, key = SortKey<Bits>(in.dtype, descending)](
                             const Frame& frame, std::int64_t begin, std::int64_t end,
                             std::byte* scratch) {
    auto* entries = reinterpret_cast<Entry*>(scratch);
    for (std::int64_t row = begin; row < end; ++row) {
      const Bits* values = in.data<Bits>(frame) + offset_of(row, in, in.rank() - 1);
      for (std::int64_t k = 0, stride = in.strides.back(); k < length; ++k) {
        Bits bits;
        std::memcpy(&bits, values + k * stride, sizeof bits);
        entries[k] = (Entry{key(bits)} << kPositionBits) | static_cast<Entry>(k);
      }
      if (count <= length / kHeapRatio) {
        std::partial_sort(entries, entries + count, entries + length);
      } else {
        std::nth_element(entries, entries + count, entries + length);
        std::sort(entries, entries + count);
      }
      auto* positions = out.data<std::int64_t>(frame) + offset_of(row, out, out.rank() - 1);
      for (std::int64_t k = 0, stride = out.strides.back(); k < count; ++k)
        positions[k * stride] =
            static_cast<std::int64_t>(entries[k] & ((Entry{1} << kPositionBits) - 1));
    }
  };
  return {{.units = rows,
           .cycles = as_cycles(rows * (6.0 * length + 10.0 * count * std::log2(count))),
           .scratch_bytes = length * sizeof(Entry)},
          sort_rows};
}

template <class Bits>
BoundStep bind_width(const Operand& in, const Operand& out, bool descending) {
  if constexpr (sizeof(Bits) <= sizeof(std::uint32_t)) {
    if (in.sizes.back() <= std::numeric_limits<std::uint32_t>::max()) {
      return bind_entries<Bits, std::uint64_t>(in, out, descending);
    }
  }
  return bind_entries<Bits, Uint128>(in, out, descending);
}

BoundStep bind_arg_sort(const Operand& in, const Operand& out, bool descending) {
  if (out.sizes.back() > in.sizes.back()) {
    fail(ErrorKind::Runtime, "cannot select {} of {} elements", out.sizes.back(), in.sizes.back());
  }
  switch (byte_size(in.dtype)) {
    case 1:
      return bind_width<std::uint8_t>(in, out, descending);
    case 2:
      return bind_width<std::uint16_t>(in, out, descending);
    case 4:
      return bind_width<std::uint32_t>(in, out, descending);
    default:
      return bind_width<std::uint64_t>(in, out, descending);
  }
}

}  // namespace

Step arg_sort_step(TensorRef in, TensorRef out, node::ArgSort settings) {
  return [in = std::move(in), out = std::move(out), settings](std::span<const std::int64_t> symbols,
                                                              int /*threads*/) {
    return bind_arg_sort(with_axis_last({in, symbols}, settings.axis),
                         with_axis_last({out, symbols}, settings.axis), settings.descending);
  };
}

}  // namespace braze::codegen_cpu
