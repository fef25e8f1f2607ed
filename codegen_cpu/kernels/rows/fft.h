#pragma once

// Stockham's FFT, which needs no reordering pass. Each lane holds another signal, so that no
// butterfly shuffles.

#include "codegen_cpu/kernels/row_kernels.h"
#include "codegen_cpu/kernels/transpose.h"

namespace braze::codegen_cpu::BRAZE_ISA {

struct Complexes {
  Floats re, im;

  BZ_INLINE Complexes operator+(const Complexes& z) const { return {re + z.re, im + z.im}; }
  BZ_INLINE Complexes operator-(const Complexes& z) const { return {re - z.re, im - z.im}; }
  [[nodiscard]] BZ_INLINE Complexes conjugate() const { return {re, -im}; }
  [[nodiscard]] BZ_INLINE Complexes times_i() const { return {-im, re}; }
  [[nodiscard]] BZ_INLINE Complexes times(const Real* root) const {
    return {multiply_add(re, root[0], im * -root[1]), multiply_add(re, root[1], im * root[0])};
  }
  BZ_INLINE void add_scaled(const Complexes& z, Real factor) {
    re = multiply_add(z.re, factor, re);
    im = multiply_add(z.im, factor, im);
  }
};

class Fft {
 public:
  Fft(const FftPlan& plan, std::byte* scratch)
      : plan_(plan),
        now_(reinterpret_cast<Complexes*>(scratch)),
        next_(now_ + plan.points + FftPlan::kPadding / 2) {}

  void run(const Real* in, Real* out, Index rows) {
    const Real* lines[kLanes];
    for (int k = 0; k < kLanes; ++k) lines[k] = in + smaller(k, rows - 1) * plan_.in_width;
    transpose_lines(lines, plan_.in_width, [to = vectors(now_)](Index k, Floats v) { to[k] = v; });
    if (plan_.is_real) plan_.inverse ? from_half_spectrum() : from_samples();
    const Index* radix = plan_.radices;
    for (Index done = 1; done < plan_.points; done *= *radix++) stage(*radix, done);
    if (plan_.is_real) plan_.inverse ? to_samples() : to_half_spectrum();
    const Index width = plan_.out_width;
    for_transposed(
        width, rows, [from = vectors(now_)](Index k, Index) { return from[k]; },
        [=](Index row, Index k, Floats v) { store_first(out + row * width + k, v, width - k); });
  }

 private:
  static Floats* vectors(Complexes* z) { return reinterpret_cast<Floats*>(z); }
  [[nodiscard]] const Real* root(Index k) const {
    return static_cast<const Real*>(plan_.roots) + 2 * k;
  }
  [[nodiscard]] bool is_in_pairs() const { return plan_.points < plan_.length; }

  void swap_arrays() {
    Complexes* const written = next_;
    next_ = now_;
    now_ = written;
  }

  void from_samples() {
    if (is_in_pairs()) return;
    for (Index k = 0; k < plan_.length; ++k) next_[k] = {vectors(now_)[k], Floats{}};
    swap_arrays();
  }

  void to_samples() {
    for (Index k = 0; k < plan_.length && !is_in_pairs(); ++k) vectors(now_)[k] = now_[k].re;
  }

  /// Separates the spectra of the even and the odd samples, and joins them in a last butterfly.
  void to_half_spectrum() {
    const Index half = plan_.points;
    if (!is_in_pairs()) {
      now_[0].im = Floats{};
      return;
    }
    next_[0] = {now_[0].re + now_[0].im, Floats{}};
    next_[half] = {now_[0].re - now_[0].im, Floats{}};
    for (Index k = 1; 2 * k <= half; ++k) {
      const Complexes a{now_[k].re / 2, now_[k].im / 2},
          b{now_[half - k].re / 2, now_[half - k].im / -2};
      const Complexes even = a + b, odd = (b - a).times_i().times(root(k));
      next_[half - k] = (even - odd).conjugate();
      next_[k] = even + odd;
    }
    swap_arrays();
  }

  /// The reverse. A frequency that is its own mirror image has no imaginary part, whatever is
  /// given.
  void from_half_spectrum() {
    const Index half = plan_.length / 2;
    now_[0].im = Floats{};
    if (!is_in_pairs()) {
      for (Index k = 1; k <= half; ++k) now_[plan_.length - k] = now_[k].conjugate();
      return;
    }
    now_[half].im = Floats{};
    for (Index k = 0; k < half; ++k) {
      const Complexes a = now_[k], b = now_[half - k].conjugate();
      next_[k] = a + b + (a - b).times_i().times(root(k));
    }
    swap_arrays();
  }

  /// Calls `write(k, z)` with each result of the DFT of `radix` elements that lie `gap` apart.
  template <int Radix>
  BZ_INLINE void butterfly(const Complexes* x, Index gap, Index radix, const auto& write) const {
    if constexpr (Radix == 2) {
      write(0, x[0] + x[gap]);
      write(1, x[0] - x[gap]);
    } else if constexpr (Radix == 4) {
      const Complexes a = x[0] + x[2 * gap], b = x[0] - x[2 * gap], c = x[gap] + x[3 * gap];
      const Complexes d = (plan_.inverse ? x[gap] - x[3 * gap] : x[3 * gap] - x[gap]).times_i();
      write(0, a + c);
      write(1, b + d);
      write(2, a - c);
      write(3, b - d);
    } else {
      if constexpr (Radix > 0) radix = Radix;
      const Index step = plan_.length / radix;
      for (Index k = 0; 2 * k < radix; ++k) {
        Complexes cosines = x[0], sines = {};
        for (Index j = 1, turn = k; 2 * j < radix; ++j, turn += turn + k < radix ? k : k - radix) {
          cosines.add_scaled(x[j * gap] + x[(radix - j) * gap], root(turn * step)[0]);
          if (k > 0) sines.add_scaled(x[j * gap] - x[(radix - j) * gap], root(turn * step)[1]);
        }
        write(k, cosines + sines.times_i());
        if (k > 0) write(radix - k, cosines - sines.times_i());
      }
    }
  }

  /// `done` is the product of the earlier stages' radices.
  template <int Radix>
  [[gnu::noinline]] void stage_of(Index radix, Index done) const {
    const Index gap = plan_.points / radix, step = plan_.length / plan_.points;
    const Complexes* __restrict const from = now_;
    Complexes* __restrict const to = next_;
    for (Index first = 0; first < gap; first += done) {
      for (Index at = 0; at < done; ++at) {
        butterfly<Radix>(from + first + at, gap, radix,
                         [&](Index k, const Complexes& z) __attribute__((always_inline)) {
                           to[radix * first + k * done + at] =
                               k == 0 || first == 0 ? z : z.times(root(first * k * step));
                         });
      }
    }
  }

  void stage(Index radix, Index done) {
    if (radix > 5) {
      stage_of<0>(radix, done);
    } else if (radix % 2 == 0) {
      radix == 4 ? stage_of<4>(radix, done) : stage_of<2>(radix, done);
    } else {
      radix == 5 ? stage_of<5>(radix, done) : stage_of<3>(radix, done);
    }
    swap_arrays();
  }

  const FftPlan& plan_;
  Complexes* now_;
  Complexes* next_;
};

inline void transform_rows(const FftPlan& plan, const void* in, void* out, Index rows,
                           std::byte* scratch) {
  Fft(plan, scratch).run(static_cast<const Real*>(in), static_cast<Real*>(out), rows);
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
