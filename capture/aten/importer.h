#pragma once

#include <complex>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/builder.h"

namespace braze::capture {

/// A value, and where eager would keep its elements.
struct Placed {
  Value value;
  Strides strides;
  Expr offset;  ///< From the start of the storage.
};

/// A tensor of the host's program. Layout matters to the few ops that expose it, like as_strided.
struct AtenTensor : Placed {
  Placed owner;  ///< The tensor that this one is a view of, or itself.
  /// Of a complex tensor, whose `value` is then its real part.
  std::optional<Value> imag = {};

  /// A tensor that is not a view of another in the graph: an input, or the result of a host call.
  static AtenTensor owning(Value value, Strides strides, Expr offset = 0);
};

/// An argument that has no bearing on values: a device, a layout or a memory format.
struct IgnoredArgument {};
/// An argument that the host cannot express, such as a generator.
struct OpaqueArgument {};
/// A Python float that is known only at run time, as a 0-d float64 value.
struct RuntimeFloat {
  Value value;
};

/// One argument of an op. std::monostate is None, and Expr is any integer, constant or symbolic.
struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, bool, Expr, double, std::complex<double>, RuntimeFloat, std::string,
               DType, AtenTensor, List, IgnoredArgument, OpaqueArgument>
      value;
};

/// What eager says of one result.
struct ResultInfo {
  TensorType type;
  Strides strides;
  Expr offset;
  bool is_complex = false;  ///< The dtype is then that of each part.
};

/// Where the results of PyTorch's releases differ. The defaults are those of 2.13.
struct ReleaseTraits {
  bool angle_reads_sign_bit = false;
  /// Of clamp, where they are beyond an integer dtype's range. Otherwise they wrap around.
  bool saturates_bounds = false;
  /// The columns in a block of 4-bit weights, which follows the processor. 0 if it is unknown.
  int int4_block = 0;
};

/// One functional ATen op.
struct AtenCall {
  std::string op;                   ///< "aten.add.Tensor"
  std::vector<Argument> arguments;  ///< In the schema's order, with defaults filled in.
  /// Tuples and lists are flattened. A result that is None is an empty entry.
  std::vector<std::optional<ResultInfo>> results;
  DType default_float = DType::F32;  ///< What a Python float counts as in type promotion.
  bool on_gpu = false;               ///< A few of eager's GPU kernels differ from the CPU's.
  ReleaseTraits release = {};
};

/// One entry per entry of AtenCall::results, and absent where that is.
using AtenResults = std::vector<std::optional<AtenTensor>>;

/// Turns ATen ops into nodes that give eager's answers and eager's errors.
class Importer {
 public:
  /// `make_seed` returns a 0-d int64 value that is fresh on each call of the graph. It is called at
  /// most once, by the first random op.
  Importer(Builder& builder, std::function<Value()> make_seed);

  /// The op's results, with exactly the promised dtypes and shapes. Returns nothing, and leaves no
  /// effect in the graph, if there is no lowering for this op with these arguments.
  std::optional<AtenResults> lower(const AtenCall& call);
  /// Why lower() last returned nothing.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }

  [[nodiscard]] Builder& builder() const { return *builder_; }
  /// 64 random bits per element, independent of those from any other call.
  Value random_bits(const Shape& shape);

 private:
  std::optional<AtenResults> lower_each_part(const AtenCall& call);

  Builder* builder_;
  std::function<Value()> make_seed_;
  std::optional<Value> seed_;
  std::int64_t streams_ = 0;
  std::string refusal_;
};

/// The sorted names of the ops that have a lowering, such as "aten.add.Tensor".
std::vector<std::string> lowered_ops();

}  // namespace braze::capture
