#include <algorithm>
#include <optional>

#include "codegen_cpu/library/onednn/onednn.h"
#include "codegen_cpu/library/operand.h"
#include "codegen_cpu/library/steps.h"
#include "runtime/arena.h"
#include "support/log.h"

namespace braze::codegen_cpu {
namespace {

using Dims = dnnl::memory::dims;

constexpr auto kFloat = dnnl::memory::data_type::f32;

/// The weight in oneDNN's axis order: [groups, if several,] outputs, inputs, spatial axes.
template <class Tensor>
Tensor in_onednn_order(Tensor weight, const node::Conv& settings) {
  weight.sizes[0] /= settings.groups;
  const std::int64_t group_stride = weight.sizes[0] * weight.strides[0];
  if (settings.transposed) {
    std::swap(weight.sizes[0], weight.sizes[1]);
    std::swap(weight.strides[0], weight.strides[1]);
  }
  if (settings.groups > 1) {
    weight.sizes.insert(weight.sizes.begin(), settings.groups);
    weight.strides.insert(weight.strides.begin(), group_stride);
  }
  return weight;
}

dnnl::memory::desc channels_last(const Layout& layout) {
  using Tag = dnnl::memory::format_tag;
  const std::size_t rank = layout.sizes.size();
  return {layout.sizes, kFloat, rank == 3 ? Tag::nwc : rank == 4 ? Tag::nhwc : Tag::ndhwc};
}

dnnl::primitive_desc describe_conv(const Layout& image, const Layout& weight, const Layout& out,
                                   const node::Conv& settings) {
  Dims gaps = settings.dilation;
  for (std::int64_t& gap : gaps) --gap;
  Dims padding_after = settings.padding;
  const dnnl::memory::desc any_weight(weight.sizes, kFloat, dnnl::memory::format_tag::any);
  if (!settings.transposed) {
    return dnnl::convolution_forward::primitive_desc(
        onednn::engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        channels_last(image), any_weight, channels_last(out), settings.stride, gaps,
        settings.padding, padding_after, onednn::attributes());
  }
  for (std::size_t k = 0; k < settings.output_padding.size(); ++k) {
    padding_after[k] -= settings.output_padding[k];
  }
  return dnnl::deconvolution_forward::primitive_desc(
      onednn::engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::deconvolution_direct,
      channels_last(image), any_weight, channels_last(out), settings.stride, gaps, settings.padding,
      padding_after, onednn::attributes());
}

/// Gives axes of extent 1 the strides of a row-major tensor, by which oneDNN recognises layouts.
Layout with_plain_unit_strides(Layout layout) {
  std::int64_t reach = 1;
  for (std::size_t k = layout.sizes.size(); k-- > 0;) {
    if (layout.sizes[k] == 1) layout.strides[k] = reach;
    reach = std::max(reach, layout.sizes[k] * layout.strides[k]);
  }
  return layout;
}

/// Copies a weight to the layout that a primitive wants.
onednn::Primitive reorder(const Operand& weight, const dnnl::memory::desc& wanted) {
  return {dnnl::reorder::primitive_desc(onednn::engine(),
                                        onednn::describe(with_plain_unit_strides(weight)),
                                        onednn::engine(), wanted, onednn::attributes()),
          {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

struct PackedWeight {
  BufferId buffer = 0;
  dnnl::memory::desc layout;
};

BoundStep bind_conv(const Operand& image, const Operand& given_weight, const Operand& out,
                    const node::Conv& settings, const std::optional<PackedWeight>& packed,
                    int threads) {
  if (out.empty() || image.empty() || given_weight.empty()) return bind_zeros(out);
  const Operand weight = in_onednn_order(given_weight, settings);

  // Depthwise and small convolutions are bound by memory, not by their few multiply-adds.
  constexpr double kFewestMultiplyAdds = 32;
  const double depth = static_cast<double>(weight.element_count()) / out.sizes[1];
  threads =
      onednn::threads_for(out.element_count() * std::max(depth, kFewestMultiplyAdds), threads);
  const onednn::ScopedThreads scope(threads);
  try {
    const dnnl::primitive_desc description = describe_conv(image, weight, out, settings);
    log_debug("library", "convolution of {} by {}: {}", to_string(image), to_string(given_weight),
              description.impl_info_str());
    const onednn::Primitive primitive(description, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
    const dnnl::memory::desc wanted = description.weights_desc(0);
    const auto packer =
        packed && packed->layout == wanted ? std::nullopt : std::optional(reorder(weight, wanted));
    const std::size_t packed_bytes =
        packer ? aligned_size(static_cast<std::int64_t>(wanted.get_size())) : 0;
    const std::size_t own_bytes =
        std::max(packer ? packer->scratch_bytes() : 0, primitive.scratch_bytes());
    return {
        {.scratch_bytes = packed_bytes + own_bytes, .self_threaded = true},
        [=](const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/, std::byte* scratch) {
          const onednn::ScopedThreads scope(threads);
          if (packer) packer->run({weight.data(frame), scratch}, scratch + packed_bytes);
          primitive.run({image.data(frame), packer ? scratch : frame.buffers[packed->buffer],
                         out.data(frame)},
                        scratch + packed_bytes);
        }};
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? ErrorKind::OutOfMemory : ErrorKind::Unsupported,
         "oneDNN cannot convolve {} by {}: {}", to_string(image), to_string(given_weight),
         error.what());
  }
}

Step make_conv_step(TensorRef image, TensorRef weight, TensorRef out, node::Conv settings,
                    std::optional<PackedWeight> packed) {
  return [image = std::move(image), weight = std::move(weight), out = std::move(out),
          settings = std::move(settings),
          packed = std::move(packed)](std::span<const std::int64_t> symbols, int threads) {
    return bind_conv({image, symbols}, {weight, symbols}, {out, symbols}, settings, packed,
                     threads);
  };
}

}  // namespace

bool has_fast_conv(std::span<const Layout, 3> image_weight_and_out, const node::Conv& settings) {
  try {
    return !onednn::is_reference(describe_conv(image_weight_and_out[0],
                                               in_onednn_order(image_weight_and_out[1], settings),
                                               image_weight_and_out[2], settings));
  } catch (const dnnl::error&) {
    return false;
  }
}

Step conv_step(TensorRef image, TensorRef weight, TensorRef out, node::Conv settings) {
  return make_conv_step(std::move(image), std::move(weight), std::move(out), std::move(settings),
                        std::nullopt);
}

std::optional<PackedConv> packed_conv_steps(const TensorRef& image, const TensorRef& weight,
                                            const TensorRef& out, const node::Conv& settings,
                                            std::span<const std::int64_t> hints, BufferId packed) {
  const Operand pixels(image, hints);
  const Operand results(out, hints);
  const Operand filters = in_onednn_order(Operand(weight, hints), settings);
  if (pixels.empty() || results.empty() || filters.empty()) return std::nullopt;
  try {
    const dnnl::primitive_desc description = describe_conv(pixels, filters, results, settings);
    const PackedWeight target{packed, description.weights_desc(0)};
    return PackedConv{
        divide_up(static_cast<std::int64_t>(target.layout.get_size()), sizeof(float)),
        [filters, target](std::span<const std::int64_t> /*symbols*/, int /*threads*/) {
          const onednn::Primitive packer = reorder(filters, target.layout);
          return BoundStep{{.scratch_bytes = packer.scratch_bytes(), .self_threaded = true},
                           [=](const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/,
                               std::byte* scratch) {
                             packer.run({filters.data(frame), frame.buffers[target.buffer]},
                                        scratch);
                           }};
        },
        make_conv_step(image, weight, out, settings, target)};
  } catch (const dnnl::error&) {
    return std::nullopt;  // conv_step reports it, if real sizes meet it too.
  }
}

}  // namespace braze::codegen_cpu
