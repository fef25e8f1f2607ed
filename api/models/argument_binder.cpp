#include "api/models/argument_binder.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/tensor.h"

namespace braze::api {
namespace {

std::string type_text(const DLTensor& tensor) {
  const std::optional<DType> dtype = from_dlpack(tensor.dtype);
  return fmt::format("{}{}", dtype ? dtype_name(*dtype) : "an unknown dtype ",
                     std::span(tensor.shape, tensor.ndim));
}

}  // namespace

std::string describe_type(const TensorType& type) {
  std::vector<std::string> sizes;
  for (const Expr& size : type.shape) sizes.push_back(size.is_constant() ? to_string(size) : "?");
  return fmt::format("{}[{}]", dtype_name(type.dtype), fmt::join(sizes, ", "));
}

ArgumentBinder::ArgumentBinder(const ClosedGraph& closed) : closed_(closed) {
  std::size_t given = closed.graph.hints.size();
  for (const Node& node : closed.graph.nodes) {
    if (const auto* call = node.as<node::HostCall>()) given -= call->defines.size();
  }
  while (sources_.size() < given)
    sources_.push_back(find_source(static_cast<int>(sources_.size())));
  for (const Guard& guard : closed.guards) {
    std::size_t& last = last_symbols_.emplace_back();
    guard.margin.for_each_variable(
        [&](const Atom& atom) { last = std::max<std::size_t>(last, atom.id + 1); });
  }
}

bool ArgumentBinder::takes(std::span<const DLTensor> arguments) const {
  std::vector<std::int64_t> symbols(closed_.graph.hints.size());
  return !bind(arguments, symbols);
}

const Guard* ArgumentBinder::failed_guard(std::span<const std::int64_t> symbols, std::size_t first,
                                          std::size_t end) const {
  for (std::size_t k = 0; k < last_symbols_.size(); ++k) {
    const bool is_due = (first == 0 || last_symbols_[k] > first) && last_symbols_[k] <= end;
    if (is_due && closed_.guards[k].margin.evaluate(symbols) < 0) return &closed_.guards[k];
  }
  return nullptr;
}

ArgumentBinder::Source ArgumentBinder::find_source(int symbol) const {
  for (const bool is_stride : {false, true}) {
    for (std::size_t argument = 0; argument < closed_.arguments.size(); ++argument) {
      const std::vector<Expr>& list =
          is_stride ? closed_.input_strides(argument) : closed_.input(argument).type.shape;
      for (std::size_t axis = 0; axis < list.size(); ++axis) {
        const std::span terms = list[axis].terms();
        if (terms.size() != 1 || terms[0].factors.size() != 1 || terms[0].coefficient < 1) continue;
        const Atom& atom = *terms[0].factors[0];
        if (atom.kind == AtomKind::Symbol && atom.id == symbol)
          return {argument, axis, is_stride, terms[0].coefficient, list[axis].constant_term()};
      }
    }
  }
  fail(ErrorKind::Unsupported, "a dynamic size cannot be read off the shape of any input");
}

std::optional<std::string> ArgumentBinder::bind(std::span<const DLTensor> arguments,
                                                std::span<std::int64_t> symbols) const {
  if (auto problem = check_types(arguments)) return problem;
  for (std::size_t symbol = 0; symbol < sources_.size(); ++symbol) {
    const auto& [argument, axis, is_stride, factor, constant] = sources_[symbol];
    const DLTensor& tensor = arguments[argument];
    const std::int64_t given = (is_stride ? tensor.strides : tensor.shape)[axis];
    symbols[symbol] = (given - constant) / factor;
    const std::optional<std::int64_t> least = closed_.graph.lower_bounds[symbol];
    if (least && given < factor * *least + constant) {
      return fmt::format("input {:?} is {}, but axis {} must be at least {}",
                         closed_.arguments[argument], type_text(tensor), axis,
                         factor * *least + constant);
    }
    if ((given - constant) % factor != 0) {
      return fmt::format("input {:?} is {}, but axis {} must be {} * n + {}",
                         closed_.arguments[argument], type_text(tensor), axis, factor, constant);
    }
  }
  return check_sizes(arguments, symbols);
}

std::optional<std::string> ArgumentBinder::check_types(std::span<const DLTensor> arguments) const {
  const std::vector<std::string>& names = closed_.arguments;
  if (arguments.size() != names.size())
    return fmt::format("the inputs are {}, but {} came", names, arguments.size());
  for (std::size_t k = 0; k < names.size(); ++k) {
    const TensorType& type = closed_.input(k).type;
    const DLTensor& tensor = arguments[k];
    const auto may_be = [](const Expr& wanted, std::int64_t size) {
      return wanted.as_constant().value_or(size) == size;
    };
    if (from_dlpack(tensor.dtype) != type.dtype ||
        !std::ranges::equal(type.shape, std::span(tensor.shape, tensor.ndim), may_be)) {
      return fmt::format("input {:?} is {}, but must be {}", names[k], type_text(tensor),
                         describe_type(type));
    }
  }
  return std::nullopt;
}

std::optional<std::string> ArgumentBinder::check_sizes(
    std::span<const DLTensor> arguments, std::span<const std::int64_t> symbols) const {
  const std::vector<std::string>& names = closed_.arguments;
  for (std::size_t k = 0; k < names.size() && !symbols.empty(); ++k) {
    const Shape& shape = closed_.input(k).type.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t wanted = shape[axis].evaluate(symbols);
      if (arguments[k].shape[axis] == wanted) continue;
      return fmt::format("input {:?} is {}, but axis {} must be {} to fit the other sizes",
                         names[k], type_text(arguments[k]), axis, wanted);
    }
  }
  if (const Guard* guard = failed_guard(symbols, 0, given_symbols())) {
    std::vector<std::string> given;
    for (std::size_t k = 0; k < names.size(); ++k)
      given.push_back(fmt::format("{:?} is {}", names[k], type_text(arguments[k])));
    return fmt::format("the model needs {}, but {}", guard->text, fmt::join(given, " and "));
  }
  return std::nullopt;
}

bool ArgumentBinder::has_expected_strides(std::size_t argument, const DLTensor& tensor,
                                          std::span<const std::int64_t> symbols) const {
  if (std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return true;
  const Strides& strides = closed_.input_strides(argument);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != strides[axis].evaluate(symbols))
      return false;
  }
  return true;
}

}  // namespace braze::api
