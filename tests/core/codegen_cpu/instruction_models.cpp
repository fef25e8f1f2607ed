#include "codegen_cpu/kernels/int8/gemm.h"
#include "codegen_cpu/kernels/tiles/kernels.h"

namespace braze::codegen_cpu::BRAZE_ISA {
namespace {

void add_quads(Ints& sums, Ints left, Ints right) {
  for (int byte = 0; byte < 4; ++byte) {
    const int above = 24 - (8 * byte);
    sums += Ints(Bits(left) << above >> 24) * (Ints(Bits(right) << above) >> 24);
  }
}

struct ModelledQuadDot {
  static constexpr int kPlanes = 1;

  static void accumulate(Ints* sums, Ints left, const Ints* right) {
    for (int k = 0; k < 2; ++k) add_quads(sums[k], left, right[k]);
  }
};

Floats flushed(Floats x) { return bz::abs(x) < 0x1p-126F ? Floats{} : x; }

template <class Element>
Floats half_of(Ints words, int which) {
  const Bits upper = Bits(words) << (16 - (16 * which)) & 0xffff0000;
  if constexpr (__is_same(Element, bz::bf16)) return flushed(Floats(upper));
  const Floats magnitude = Floats((upper & 0x7fff0000) >> 3) * 0x1p112F;
  return Floats(Bits(magnitude) | (upper & 0x80000000));
}

/// As in Intel's manual: the even and the odd products are summed apart, and denormals are zeros.
struct ModelledAmx {
  static inline thread_local Ints tiles[8][kLanes];

  template <int Tile>
  static void clear() {
    for (Ints& row : tiles[Tile]) row = Ints{};
  }
  template <int Tile, bool Streams>
  static void read(const void* from, Index stride) {
    for (int row = 0; row < kLanes; ++row)
      tiles[Tile][row] = load_words(static_cast<const Word*>(from) + (row * stride));
  }
  template <int Tile>
  static void write(void* to, Index stride) {
    for (int row = 0; row < kLanes; ++row)
      store(static_cast<Word*>(to) + (row * stride), tiles[Tile][row]);
  }
  template <class Element, int Sums, int Left, int Right>
  static void accumulate() {
    multiply<Element>(tiles[Sums], tiles[Left], tiles[Right]);
  }

  template <class Element>
  [[gnu::noinline]] static void multiply(Ints* sums, const Ints* left, const Ints* right) {
    for (int row = 0; row < kLanes; ++row) {
      if constexpr (sizeof(Element) == 1) {
        for (int k = 0; k < kLanes; ++k) add_quads(sums[row], left[row][k] + Ints{}, right[k]);
      } else {
        Floats parts[2] = {};
        for (int k = 0; k < 2 * kLanes; ++k) {
          const Floats product = half_of<Element>(left[row][k / 2] + Ints{}, k % 2) *
                                 half_of<Element>(right[k / 2], k % 2);
          parts[k % 2] = flushed(parts[k % 2] + product);
        }
        sums[row] = Ints(flushed(flushed(Floats(sums[row])) + flushed(parts[0] + parts[1])));
      }
    }
  }
};

}  // namespace

extern constinit const GemmKernel kVnniKernel = kInteger<ModelledQuadDot>;
extern constinit const TileKernels kAmxKernels = kTileKernels<ModelledAmx>;

}  // namespace braze::codegen_cpu::BRAZE_ISA
