#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "braze/traced.h"

// These take and give the shapes that their namesakes in torch.nn.functional do.
namespace braze {

BRAZE_API Traced relu(const Traced& x);
BRAZE_API Traced gelu(const Traced& x);
BRAZE_API Traced silu(const Traced& x);
BRAZE_API Traced softmax(const Traced& x, int axis);
BRAZE_API Traced log_softmax(const Traced& x, int axis);
/// Over the last axis.
BRAZE_API Traced layer_norm(const Traced& x, const std::optional<Traced>& weight = {},
                            const std::optional<Traced>& bias = {}, double epsilon = 1e-5);

/// An index out of range fails the call, with ErrorKind::Index.
BRAZE_API Traced embedding(const Traced& indices, const Traced& table);
BRAZE_API Traced matmul(const Traced& a, const Traced& b);
BRAZE_API Traced linear(const Traced& x, const Traced& weight,
                        const std::optional<Traced>& bias = {});

/// Each list has one number, or one for each spatial axis.
struct ConvSettings {
  std::vector<std::int64_t> stride = {1};
  std::vector<std::int64_t> padding = {0};
  std::vector<std::int64_t> dilation = {1};
  std::int64_t groups = 1;
};

/// `image` is [batch, channels] and one to three spatial axes.
BRAZE_API Traced conv(const Traced& image, const Traced& weight,
                      const std::optional<Traced>& bias = {}, const ConvSettings& settings = {});
BRAZE_API Traced max_pool2d(const Traced& image, std::int64_t window, std::int64_t stride,
                            std::int64_t padding = 0);

struct AttentionSettings {
  std::optional<Traced> mask = {};  ///< Added to the scores; if bool, true takes part.
  bool causal = false;
  std::optional<double> scale = {};
};

/// On [batch, heads, length, width] tensors. The keys may have fewer heads than the queries.
BRAZE_API Traced attention(const Traced& query, const Traced& key, const Traced& value,
                           const AttentionSettings& settings = {});

}  // namespace braze
