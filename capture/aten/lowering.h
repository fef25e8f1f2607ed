#pragma once

#include <string_view>
#include <vector>

#include "capture/aten/call.h"

namespace braze::capture::aten {

/// How some ops become nodes. The importer rounds each result to its promised dtype, and adds or
/// drops axes of extent 1 to reach its promised shape. It ignores results that the call lacks, and
/// skips the lowering if all results are empty.
struct Lowering {
  /// `ops` is a list such as "relu add.Tensor prims.iota". The usual namespace and overload, "aten"
  /// and "default", go without saying.
  Lowering(std::string_view ops, Value (*lower)(Call&)) : ops(ops), one(lower) {}
  Lowering(std::string_view ops, Values (*lower)(Call&)) : ops(ops), many(lower) {}

  std::string_view ops;
  Value (*one)(Call&) = nullptr;
  Values (*many)(Call&) = nullptr;
};

using Lowerings = std::vector<Lowering>;

Lowerings activation_ops();
Lowerings attention_ops();
Lowerings convolution_ops();
Lowerings creation_ops();
Lowerings embedding_ops();
Lowerings grid_sampling_ops();
Lowerings indexing_ops();
Lowerings linear_algebra_ops();
Lowerings loss_ops();
Lowerings norm_ops();
Lowerings pointwise_ops();
Lowerings pooling_ops();
Lowerings quantization_ops();
Lowerings random_ops();
Lowerings rearranging_ops();
Lowerings recurrent_ops();
Lowerings reduction_ops();
Lowerings resampling_ops();
Lowerings resampling_gradient_ops();
Lowerings sorting_ops();
Lowerings special_function_ops();
/// The ops whose results share the storage of their first argument, and their `_copy` twins.
Lowerings view_ops();
/// The ops that write into a view.
Lowerings view_update_ops();

/// The ops that take or give a complex tensor. A complex result is two values: its parts.
Lowerings complex_ops();
Lowerings fourier_ops();
/// Whether the call does to each part of complex tensors what it does to real ones.
bool treats_parts_alike(const AtenCall& call);

}  // namespace braze::capture::aten
