#pragma once

// The meaning of expressions and graphs, written for plainness and not for speed.
#include <algorithm>
#include <array>
#include <numeric>

#include "graph/ir/graph.h"

namespace braze::graph::reference {

using Ints = std::vector<std::int64_t>;
/// The value of each symbol and variable, by AtomKind and id.
using Point = std::array<Ints, 4>;

inline std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  return b <= 0 ? 0 : (a - (((a % b) + b) % b)) / b;
}

inline std::int64_t value_of(const Expr& expr, const Point& point) {
  std::int64_t sum = expr.constant_term();
  for (const Term& term : expr.terms()) {
    std::int64_t value = term.coefficient;
    for (const auto& atom : term.factors) {
      if (atom->is_variable()) {
        const std::int64_t given = point.at(static_cast<int>(atom->kind)).at(atom->id);
        const bool clamped = atom->kind == AtomKind::Value;
        value *=
            clamped ? std::min(std::max(given, 0L), value_of(atom->extent(), point) - 1) : given;
        continue;
      }
      const std::int64_t a = value_of(atom->left, point);
      const std::int64_t b = value_of(atom->right, point);
      const std::int64_t extreme = atom->kind == AtomKind::Min ? std::min(a, b) : std::max(a, b);
      value *= atom->kind == AtomKind::FloorDiv ? floor_quotient(a, b) : extreme;
    }
    sum += value;
  }
  return sum;
}

inline Ints values_of(std::span<const Expr> exprs, const Point& point) {
  Ints values;
  for (const Expr& expr : exprs) values.push_back(value_of(expr, point));
  return values;
}

inline std::int64_t count_of(const Ints& sizes) {
  return std::reduce(sizes.begin(), sizes.end(), 1L, std::multiplies());
}

/// In row-major order.
template <class Visit>
void for_each_position(const Ints& sizes, const Visit& visit) {
  Ints at(sizes.size());
  for (std::int64_t left = count_of(sizes); left > 0; --left) {
    visit(at);
    for (std::size_t k = at.size(); k-- > 0 && ++at[k] == sizes[k];) at[k] = 0;
  }
}

/// Every element is a whole number, also where the dtype is a float.
struct Array {
  Ints sizes;
  Ints elements = Ints(count_of(sizes));

  std::int64_t& operator[](const Ints& at) {
    std::int64_t flat = 0;
    for (std::size_t k = 0; k < at.size(); ++k) {
      ensure(at[k] >= 0 && at[k] < sizes[k], "the graph reads outside a tensor");
      flat = (flat * sizes[k]) + at[k];
    }
    return elements[flat];
  }
};

/// Floats must stay small enough to be exact.
class Interpreter {
 public:
  Interpreter(const Graph& graph, const Ints& symbols, const std::vector<Array>& inputs)
      : point_{symbols} {
    for (const Node& node : graph.nodes) {
      node_ = &node;
      const auto* input = node.as<node::Input>();
      values_.push_back(input != nullptr ? inputs[input->index]
                                         : Array{values_of(node.type.shape, point_)});
      if (input == nullptr) compute(values_.back());
    }
  }

  [[nodiscard]] const Array& operator[](NodeId id) const { return values_[id]; }

 private:
  Array& in(std::size_t k) { return values_[node_->inputs[k]]; }

  [[nodiscard]] std::int64_t wrapped(std::uint64_t bits) const {
    const auto value = static_cast<std::int64_t>(bits);
    const DType dtype = node_->type.dtype;
    return is_float(dtype) ? value : std::get<std::int64_t>(convert(value, dtype));
  }

  static std::int64_t whole(Scalar value) {
    if (const auto* integer = std::get_if<std::int64_t>(&value)) return *integer;
    return std::llround(std::clamp(to_double(value), -0x1p62, 0x1p62));
  }

  [[nodiscard]] std::int64_t apply(Op op, std::int64_t a, std::int64_t b) const {
    const auto bits = static_cast<std::uint64_t>(a);
    switch (op) {
      case Op::Add:
        return wrapped(bits + b);
      case Op::Sub:
        return wrapped(bits - b);
      case Op::Mul:
        return wrapped(bits * b);
      case Op::Xor:
        return a ^ b;
      case Op::Fmod:
        return a % b;
      case Op::Maximum:
        return std::max(a, b);
      case Op::Minimum:
        return std::min(a, b);
      case Op::Lt:
        return a < b ? 1 : 0;
      case Op::Cast:
        return wrapped(bits);
      default:
        fail(ErrorKind::Internal, "the reference lacks {}", op_info(op).name);
    }
  }

  /// Where the map sends `at`, if it applies there.
  std::optional<Ints> mapped(const IndexMap& map, const Ints& at, std::size_t first_operand) {
    point_[static_cast<int>(AtomKind::Axis)] = at;
    Ints& read = point_[static_cast<int>(AtomKind::Value)] = {};
    for (std::size_t k = first_operand; k < node_->inputs.size(); ++k) read.push_back(in(k)[at]);
    const auto fails = [&](const Expr& condition) { return value_of(condition, point_) < 0; };
    if (in(0).elements.empty() || std::ranges::any_of(map.conditions, fails)) return std::nullopt;
    return values_of(map.indices, point_);
  }

  void compute(Array& out) {
    if (const auto* reduce = node_->as<node::Reduce>()) {
      std::ranges::fill(out.elements, whole(identity(reduce->op, node_->type.dtype).value_or(0.0)));
      for_each_position(in(0).sizes, [&](const Ints& at) {
        Ints kept;
        for (int k = 0; k < std::ssize(at); ++k) {
          if (!std::ranges::binary_search(reduce->axes, k)) kept.push_back(at[k]);
        }
        out[kept] = apply(reduce->op, out[kept], in(0)[at]);
      });
    } else if (const auto* scatter = node_->as<node::Scatter>()) {
      out = in(0);
      for_each_position(in(1).sizes, [&](const Ints& at) {
        const auto to = mapped(scatter->map, at, 2);
        if (to)
          out[*to] = scatter->combine ? apply(*scatter->combine, out[*to], in(1)[at]) : in(1)[at];
      });
    } else {
      for_each_position(out.sizes, [&](const Ints& at) { out[at] = element(out, at); });
    }
  }

  std::int64_t element(Array& out, Ints at) {
    if (const auto* pointwise = node_->as<node::Pointwise>()) {
      if (pointwise->op == Op::Where) return in(in(0)[at] != 0 ? 1 : 2)[at];
      return apply(pointwise->op, in(0)[at], in(node_->inputs.size() - 1)[at]);
    }
    if (const auto* literal = node_->as<node::Literal>()) return whole(literal->value);
    if (const auto* index = node_->as<node::Index>())
      return value_of(index->value, {point_[0], at});
    if (const auto* reindex = node_->as<node::Reindex>()) {
      const auto from = mapped(reindex->map, at, 1);
      return from ? in(0)[*from] : whole(reindex->fill);
    }
    if (const auto* concat = node_->as<node::Concat>()) {
      std::size_t part = 0;
      for (std::int64_t& index = at[concat->axis]; index >= in(part).sizes[concat->axis]; ++part) {
        index -= in(part).sizes[concat->axis];
      }
      return in(part)[at];
    }
    if (const auto* scan = node_->as<node::Scan>()) {
      const std::int64_t own = in(0)[at];
      return at[scan->axis]-- == 0 ? own : apply(scan->op, out[at], own);
    }
    ensure(node_->as<node::Matmul>() != nullptr, "the reference lacks this node");
    std::int64_t sum = 0;
    Ints column = at;
    for (std::int64_t k = 0; k < in(0).sizes.back(); ++k) {
      at.back() = column[at.size() - 2] = k;
      sum += in(0)[at] * in(1)[column];
    }
    return sum;
  }

  Point point_;
  std::vector<Array> values_;
  const Node* node_ = nullptr;
};

}  // namespace braze::graph::reference
