#pragma once

#include "capture/aten/layers.h"
#include "capture/aten/windows.h"
#include "capture/onnx/call.h"

// What several families of ops share. All take and give widened values.
namespace braze::capture::onnx {

/// Where the settings of an activation come from. It gets a setting's name and its default.
using ActivationSettings = std::function<double(const char*, double)>;
/// An activation by the name of its op, as recurrent and fused ops give it.
Value activate(Call& c, std::string_view op, Value x, const ActivationSettings& setting);

/// It stays precise where one term is 1 and the others are tiny, as in a softmax.
Value log_of_sum(Value terms, const Axes& axes);

/// Adds `before` and `after` elements of `fill` to each axis. A negative number removes some.
Value padded(Value x, const Shape& before, const Shape& after, Scalar fill = std::int64_t{0});
Value flipped(Value x, int axis);
/// The other axes keep their order.
Value moved(Value x, int from, int to);

/// As in NumPy. Operands of 8 bits give int32.
Value matmul(Call& c, Value a, Value b);
/// The exact int32 matmul of 8-bit integers, less a zero for each row of `a` and column of `b`.
Value integer_matmul(Call& c, Value a, std::optional<Value> a_zero, Value b,
                     std::optional<Value> b_zero);

/// A list of `length` numbers of at least `least`, which is also their default.
Shape window_setting(Call& c, std::string_view name, std::size_t length, std::int64_t least);
/// The windows that the attributes of a convolution or a pooling describe.
struct Window {
  Window(Call& c, Value image, const Shape& kernel, bool rounds_up = false);

  Sliding sliding;  ///< Its padding is that before each axis.
  Shape after;
  Shape counts;
};
/// With the node's attributes, and no bias. Operands of 8 bits are padded with `zero`.
Value convolve(Call& c, Value image, Value weight, std::optional<Value> zero = {});

/// [batch, length, heads * width] to [batch, heads, length, width], and back.
Value split_heads(Call& c, Value x, std::int64_t heads);
Value join_heads(Value x);

/// Attention on [batch, heads, length, width].
struct Attention {
  Value query, key, value;
  double scale = 0;                ///< 0 for the usual one.
  double softcap = 0;              ///< 0 for none.
  std::optional<Value> bias = {};  ///< It broadcasts to the scores.
  bool is_causal = false;          ///< With the first query at the first key.

  /// Adds to the bias.
  void add(Call& c, Value term);
  void hide_unless(Call& c, Value visible);
  /// Each query's or key's position, on its axis of the scores.
  [[nodiscard]] Value query_positions() const;
  [[nodiscard]] Value key_positions() const;
  /// After 0 to 3 stages: the softcap, the bias and the softmax.
  [[nodiscard]] Value scores(Call& c, std::int64_t stages) const;
  [[nodiscard]] Value result(Call& c) const;
};

/// Rotates the first pairs of `x`, which is [batch, heads, length, width], by angles whose cosines
/// and sines are [batch, length, pairs].
Value rotate(Call& c, Value x, Value cosines, Value sines, bool is_interleaved);
/// The result of a Loop with this body, if that is how PyTorch writes nn.EmbeddingBag.
std::optional<Value> as_embedding_bags(Call& c, const OnnxGraph& body);
/// The rows of a table at these positions.
Value look_up(Call& c, Value table, Value positions);

}  // namespace braze::capture::onnx
