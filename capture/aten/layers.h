#pragma once

#include <numbers>
#include <optional>

#include "capture/values/axes.h"

// The formulas that several families of ops share. All take and give widened values.
namespace braze::capture::aten {

inline constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715;

/// What approximate GELU has in place of the error function.
Value gelu_tanh(Value x);
Value gelu(Value x, bool approximate);
/// The activation that eager fuses into a matmul. On a GPU, that GELU is the approximate one.
Value matmul_activation(Value x, bool use_gelu, bool on_gpu);
Value log_sigmoid(Value x);
Value softmax(Value x, int axis);
/// Like softmax, but a row of -inf gives zeros.
Value safe_softmax(Value x, int axis);
Value log_sum_exp(Value x, const Axes& axes);
/// x * weight + bias, with whichever of the two there are.
Value affine(Value x, std::optional<Value> weight, std::optional<Value> bias);

struct Normalized {
  Value value;
  Value mean;
  Value inverse_deviation;
};

/// Makes the mean 0 and the variance 1, in two passes over rows that stay in cache.
Normalized normalize(Value x, const Axes& axes, Value epsilon);

/// In float64, with the reduced axes kept.
struct Moments {
  Value mean;
  Value squared_deviations;  ///< Their sum.
};

/// Reads float32 data once, and float64 data twice.
Moments moments(Value x, const Axes& axes);

/// The first position, row-major among `axes`, at which `x` equals its maximum or minimum `best`.
Value position_of(Value x, Value best, const Axes& axes);

}  // namespace braze::capture::aten
