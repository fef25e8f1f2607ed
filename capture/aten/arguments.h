#pragma once

#include "capture/aten/importer.h"

// Arguments for callers that have no layouts of their own.
namespace braze::capture {

inline Argument as_argument(Value value) {
  return {AtenTensor::owning(value, row_major_strides(value.shape()))};
}

template <class Number>
Argument as_argument(const std::vector<Number>& numbers) {
  Argument::List list;
  for (const Number& number : numbers) list.push_back({Expr(number)});
  return {std::move(list)};
}

}  // namespace braze::capture
