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
Operand in_onednn_order(Operand weight, const node::Conv& settings) {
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
class WeightPacker {
 public:
  WeightPacker(const Operand& weight, const dnnl::memory::desc& wanted)
      : weight_(weight), packed_bytes_(aligned_size(static_cast<std::int64_t>(wanted.get_size()))) {
    std::optional<dnnl::memory::desc> given = onednn::describe(with_plain_unit_strides(weight));
    if (!given) {
      dense_bytes_ = aligned_size(row_major(weight.dtype, weight.sizes).byte_span());
      given = onednn::describe(row_major(weight.dtype, weight.sizes));
    }
    const dnnl::reorder::primitive_desc description(onednn::engine(), given.value(),
                                                    onednn::engine(), wanted, onednn::attributes());
    reorder_.emplace(description, std::initializer_list<int>{DNNL_ARG_FROM, DNNL_ARG_TO});
  }

  [[nodiscard]] std::size_t packed_bytes() const { return packed_bytes_; }
  [[nodiscard]] std::size_t scratch_bytes() const {
    return dense_bytes_ + reorder_->scratch_bytes();
  }

  void pack(const Frame& frame, std::byte* packed, std::byte* scratch) const {
    float* source = weight_.data(frame);
    if (dense_bytes_ > 0) {
      auto* dense = reinterpret_cast<float*>(scratch);
      const std::int64_t count = weight_.element_count();
      for (std::int64_t k = 0; k < count; ++k) {
        dense[k] = source[offset_of(k, weight_, weight_.rank())];
      }
      source = dense;
    }
    reorder_->run({source, packed}, scratch + dense_bytes_);
  }

 private:
  Operand weight_;
  std::size_t packed_bytes_;
  std::size_t dense_bytes_ = 0;  ///< Of a first copy, for strides that oneDNN cannot express.
  std::optional<onednn::Primitive> reorder_;
};

struct PackedWeight {
  BufferId buffer = 0;
  dnnl::memory::desc layout;
};

std::unique_ptr<const BoundStep> bind_conv(const Operand& image, const Operand& given_weight,
                                           const Operand& out, const node::Conv& settings,
                                           const std::optional<PackedWeight>& packed, int threads) {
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
    const bool slow = onednn::is_reference(description);
    log_at(slow ? LogLevel::Warn : LogLevel::Debug, "library", "convolution of {} by {}: {}{}",
           to_string(image), to_string(given_weight), description.impl_info_str(),
           slow ? ", which is slow" : "");
    const onednn::Primitive primitive(description, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
    std::optional<WeightPacker> packer;
    std::size_t scratch_bytes = primitive.scratch_bytes();
    if (!packed || packed->layout != description.weights_desc(0)) {
      packer.emplace(weight, description.weights_desc(0));
      scratch_bytes = packer->packed_bytes() + std::max(packer->scratch_bytes(), scratch_bytes);
    }
    return make_bound_step(
        {.scratch_bytes = scratch_bytes, .self_threaded = true},
        [=](const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/, std::byte* scratch) {
          const onednn::ScopedThreads scope(threads);
          std::byte* rest = scratch + (packer ? packer->packed_bytes() : 0);
          if (packer) packer->pack(frame, scratch, rest);
          primitive.run({image.data(frame), packer ? scratch : frame.buffers[packed->buffer],
                         out.data(frame)},
                        rest);
        });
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

Step conv_step(TensorRef image, TensorRef weight, TensorRef out, node::Conv settings) {
  return make_conv_step(std::move(image), std::move(weight), std::move(out), std::move(settings),
                        std::nullopt);
}

std::optional<PackedConv> packed_conv_steps(const TensorRef& image, const TensorRef& weight,
                                            const TensorRef& out, const node::Conv& settings,
                                            std::span<const std::int64_t> hints, BufferId packed) {
  const Operand pixels(image, hints);
  const Operand results(out, hints);
  const Operand filters = in_onednn_order({weight, hints}, settings);
  if (pixels.empty() || results.empty() || filters.empty()) return std::nullopt;
  try {
    const dnnl::primitive_desc description = describe_conv(pixels, filters, results, settings);
    const PackedWeight target{packed, description.weights_desc(0)};
    return PackedConv{
        divide_up(static_cast<std::int64_t>(target.layout.get_size()), sizeof(float)),
        [filters, target](std::span<const std::int64_t> /*symbols*/, int /*threads*/) {
          const WeightPacker packer(filters, target.layout);
          return make_bound_step(
              {.scratch_bytes = packer.scratch_bytes(), .self_threaded = true},
              [=](const Frame& frame, std::int64_t /*begin*/, std::int64_t /*end*/,
                  std::byte* scratch) {
                packer.pack(frame, static_cast<std::byte*>(frame.buffers[target.buffer]), scratch);
              });
        },
        make_conv_step(image, weight, out, settings, target)};
  } catch (const dnnl::error&) {
    return std::nullopt;  // conv_step reports it, if real sizes meet it too.
  }
}

}  // namespace braze::codegen_cpu
