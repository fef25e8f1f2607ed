#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "capture/aten/importer.h"
#include "capture/values/axes.h"
#include "capture/values/complex.h"

namespace braze::capture::aten {

/// Gives up on this call, which PyTorch then runs. That is also how eager's own complaint about an
/// argument reaches the user.
[[noreturn]] void refuse(std::string_view reason);
void refuse_if(bool condition, std::string_view reason);

/// The arguments of one op, by position, as a lowering reads them. An argument of another kind than
/// the one asked for is refused.
class Call {
 public:
  Call(Importer& importer, const AtenCall& call) : importer_(&importer), call_(&call) {}

  [[nodiscard]] Builder& builder() const { return importer_->builder(); }
  [[nodiscard]] Value random_bits(const Shape& shape) const;
  [[nodiscard]] bool on_gpu() const { return call_->on_gpu; }
  [[nodiscard]] const ReleaseTraits& release() const { return call_->release; }

  [[nodiscard]] int result_count() const { return static_cast<int>(call_->results.size()); }
  [[nodiscard]] bool wants(int result) const;
  [[nodiscard]] const ResultInfo& result(int result = 0) const;
  [[nodiscard]] DType dtype(int index = 0) const { return result(index).type.dtype; }
  [[nodiscard]] const Shape& shape(int index = 0) const { return result(index).type.shape; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape().size()); }
  /// A constant with a result's type.
  [[nodiscard]] Value filled(double value, int result = 0) const;
  /// `x` rounded to the result's dtype, and widened again.
  [[nodiscard]] Value rounded(Value x) const { return widen(cast(x, dtype())); }

  /// False for None, and past the last argument.
  [[nodiscard]] bool has(int i) const;
  [[nodiscard]] bool is_tensor(int i) const;
  /// True for a number that is known while compiling.
  [[nodiscard]] bool is_constant(int i) const;
  [[nodiscard]] bool is_int(int i) const;

  /// A tensor or number as eager's kernel sees it: converted to the result's dtype, then widened.
  Value operator[](int i) const { return widen(as(i, dtype())); }
  /// A tensor or number that goes straight to the dtype in which the result is computed.
  [[nodiscard]] Value unrounded(int i) const { return as(i, compute_dtype(dtype())); }
  /// A tensor in the dtype that its own is computed in.
  [[nodiscard]] Value wide(int i) const { return widen(tensor(i)); }
  [[nodiscard]] std::optional<Value> optional_wide(int i) const;
  [[nodiscard]] Value as(int i, DType dtype) const;
  /// A tensor or number, real or not, with parts of this dtype.
  [[nodiscard]] Complex as_complex(int i, DType dtype) const;
  /// A tensor or number in the result's dtype, which must be able to hold the number.
  [[nodiscard]] Value fitting(int i) const;
  /// The dtype that eager promotes these tensors and numbers to.
  [[nodiscard]] DType common_dtype(std::initializer_list<int> arguments) const;

  [[nodiscard]] const AtenTensor& placed(int i) const;
  [[nodiscard]] Value tensor(int i) const { return placed(i).value; }
  /// A list of tensors, where None is an empty entry.
  [[nodiscard]] std::vector<std::optional<Value>> tensors(int i) const;
  [[nodiscard]] bool flag(int i) const;
  [[nodiscard]] Expr expr(int i) const;
  [[nodiscard]] std::int64_t integer(int i) const;
  [[nodiscard]] double real(int i) const;
  [[nodiscard]] const std::string& text(int i) const;
  /// A list of integers. A single one is repeated to `length` entries, if that is given.
  [[nodiscard]] std::vector<Expr> exprs(int i, int length = 1) const;
  [[nodiscard]] std::vector<std::int64_t> integers(int i, int length = 1) const;
  /// An axis of a tensor of this rank, by default the first argument's. A 0-d tensor has axis 0.
  [[nodiscard]] int axis(int i, std::optional<int> rank = std::nullopt) const;
  [[nodiscard]] Axes axes(int i) const;
  /// Sorted axes of the first argument, where None or an empty list means all of them.
  [[nodiscard]] Axes reduced_axes(int i) const;

  /// Fails the compiled call with eager's kind of error unless all of `condition` is true.
  void require(Value condition, ErrorKind kind, std::string message);
  /// Requires `index` to lie in [0, extent), and returns it as int64.
  Value checked_index(Value index, const Expr& extent, ErrorKind kind);
  /// The same for [-extent, extent), where negative indices count from the end.
  Value wrapped_index(Value index, const Expr& extent, ErrorKind kind);
  /// Adds the requirements to the graph, once it is certain that the call is not refused.
  void commit();

 private:
  struct Requirement {
    Value condition;
    ErrorKind kind;
    std::string message;
  };

  template <class Kind>
  [[nodiscard]] const Kind* find(int i) const;
  template <class Kind>
  [[nodiscard]] const Kind& get(int i) const;
  Value index_within(Value index, const Expr& low, const Expr& extent, ErrorKind kind);

  Importer* importer_;
  const AtenCall* call_;
  std::vector<Requirement> requirements_;
};

}  // namespace braze::capture::aten
