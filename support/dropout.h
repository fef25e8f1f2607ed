#pragma once

#include <cstdint>

// Which elements dropout keeps. Each row has a random 32-bit seed, and nothing else is stored: the
// backward pass, on any target, works the mask out again. For the element at `position`:
//
//   x = seed + position * kStep
//   for each round: x = (x ^ x >> shift) * factor
//   it is kept if x >= threshold(chance)
//
// The rounds are those of MurmurHash3's finalizer. python/braze/_torch/training_ops.py has them
// too.
namespace braze::dropout {

struct Round {
  int shift;
  std::uint32_t factor;
};

inline constexpr std::uint32_t kStep = 0x9E3779B9;
inline constexpr Round kRounds[] = {{16, 0x85EBCA6B}, {13, 0xC2B2AE35}};  // NOLINT(*-c-arrays)

/// For a chance of being dropped that is at least 0 and below 1.
constexpr std::uint32_t threshold(double chance) {
  return static_cast<std::uint32_t>(chance * 0x1p32);
}

}  // namespace braze::dropout
