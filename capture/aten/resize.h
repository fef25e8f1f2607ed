#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "capture/aten/call.h"
#include "capture/aten/interpolation.h"

// What resizing and its gradient have in common.
namespace braze::capture::aten {

enum class Mode : std::uint8_t { Nearest, NearestExact, Linear, Cubic };

constexpr bool is_nearest(Mode mode) { return mode == Mode::Nearest || mode == Mode::NearestExact; }

/// The resizing of one axis.
struct Resize {
  Expr from, to;
  bool align_corners;
  std::optional<Value> factor;  ///< The caller's to / from, in float64.

  /// The distance between results, in source positions and in the dtype of `like`.
  [[nodiscard]] Value step(Value like) const {
    if (align_corners)
      return number(like, (from - 1) * if_positive(to - 1)) / number(like, max(to - 1, 1));
    const Value ratio = number(like, from) / number(like, to);
    return factor ? where(*factor > 0, cast(1 / *factor, like.dtype()), ratio) : ratio;
  }

  /// The factor, if it is a power of two, which floats divide by exactly.
  [[nodiscard]] std::optional<std::int64_t> exact_factor() const {
    const auto ratio = exact_div(to, from).value_or(0).as_constant();
    if (!ratio || !std::has_single_bit(static_cast<std::uint64_t>(*ratio))) return std::nullopt;
    return !factor || is_literal(*factor, static_cast<double>(*ratio)) ? ratio : std::nullopt;
  }
};

/// The options start at argument `first`: align_corners where the mode has it, then the factors.
Resize resize_of(Call& c, Mode mode, int first, int axis, const Expr& from, const Expr& to);

/// 1 where the op leaves the size of this axis as it is, else 0.
Expr stays(Call& c, int axis);

/// Drops the factor where `ignored` is 1 and the size stays or doubles.
Resize with_shortcuts(Resize resize, const Expr& ignored);

/// Positions past either end are clamped by the gather or scatter that takes them.
std::vector<Tap> taps_of(Call& c, Mode mode, const Resize& resize);

/// result[..., i, j, ...] = x[..., first[i, 0] + j, ...] along `axis`, or 0 past the end.
Value runs_from(Value x, int axis, Value first, const Expr& length);

/// Sums each of `runs`, which lie along `axis` and the next, where `takes_part` holds.
Value weighted_sums(Value runs, int axis, Value weights, Value takes_part);

Value antialias_filter(Mode mode, Value distance);

/// The filter of one axis. Shrinking widens it, so that every source element counts.
struct Antialiasing {
  Antialiasing(Mode mode, const Resize& resize, Value like) : mode(mode), from(resize.from) {
    const auto known = literal_of(resize.step(like));
    refuse_if(!known, "the filter's width is symbolic");
    step = to_double(known.value_or(0.0));
    stretch = std::max(step, 1.0);
    reach = stretch * (mode == Mode::Linear ? 1 : 2);
    taps = 2 * static_cast<std::int64_t>(std::ceil(reach)) + 1;
    centres = step * (cast(iota(*like.builder, resize.to), like.dtype()) + 0.5);
  }

  [[nodiscard]] Value first(Value centre) const { return at_least(floor(centre - reach + 0.5), 0); }
  [[nodiscard]] Value covers(Value centre, Value position) const {
    return (position >= first(centre)) &
           (position < at_most(floor(centre + reach + 0.5), number(centre, from)));
  }
  /// Before the division by their sum.
  [[nodiscard]] Value weights(Value centre, Value position) const {
    return where(covers(centre, position),
                 antialias_filter(mode, abs(position - centre + 0.5) / stretch), 0);
  }
  /// A row for each result.
  [[nodiscard]] Value sources() const {
    return first(unsqueeze(centres, 1)) + cast(iota(*centres.builder, taps), centres.dtype());
  }

  Mode mode;
  Expr from, taps;
  double step, stretch, reach;
  Value centres;
};

}  // namespace braze::capture::aten
