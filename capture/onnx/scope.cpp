#include "capture/onnx/scope.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "graph/passes/passes.h"
#include "runtime/tensor.h"
#include "support/text.h"

namespace braze::capture::onnx {
namespace {

constexpr std::int64_t kMostWork = 1 << 24;
constexpr int kMostReads = 256;
constexpr std::int64_t kMostReadElements = 64;
constexpr int kDeepestArithmetic = 32;
/// What may be computed from the weights alone, which happens when the model is loaded.
constexpr std::int64_t kFreeConstantBytes = std::int64_t{1} << 31;
constexpr std::int64_t kConstantBytesPerByte = 64;

Scalar scalar_at(const void* data, DType dtype, std::int64_t position) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(data) + position * byte_size(dtype),
              byte_size(dtype));
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (dtype == DType::F16) return double{std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits))};
  if (!is_float(dtype)) return convert(static_cast<std::int64_t>(bits), dtype);
  return double{
      std::bit_cast<float>(static_cast<std::uint32_t>(bits << (is_half(dtype) ? 16 : 0)))};
}

/// The integers of 4 bits that lie in pairs in `bytes`, the first in the low half.
Value unpacked(Value bytes, const Shape& shape, bool is_signed) {
  const Expr flat = linear_offset(axes_of(shape), row_major_strides(shape));
  const Value pairs = cast(reindex(bytes, shape, {{floor_div(flat, 2)}}), DType::I32);
  const Value shift = cast(bytes.builder->index(4 * mod(flat, 2), shape), DType::I32);
  const Value codes = apply(Op::ShiftRight, {pairs, shift}) & 15;
  return is_signed ? cast(apply(Op::Xor, {codes, 8}) - 8, DType::I8) : cast(codes, DType::U8);
}

/// Drops the weights that nothing reads, such as those that only gave shapes.
void drop_unused_weights(ClosedGraph& closed) {
  Graph& graph = closed.graph;
  graph.inputs.resize(closed.arguments.size());
  graph = eliminate_dead_code(std::move(graph));
  std::vector<std::optional<Tensor>> weights;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    auto* input = std::get_if<node::Input>(&graph.nodes[id].kind);
    if (input == nullptr || input->index < std::ssize(closed.arguments)) continue;
    weights.push_back(closed.weights[input->index - closed.arguments.size()]);
    input->index = static_cast<int>(graph.inputs.size());
    graph.inputs.push_back(id);
  }
  closed.weights = std::move(weights);
}

}  // namespace

Import::Import(const OnnxModel& model, const OnnxRequest& request, std::int64_t& work)
    : model(model), request(request), work_(work) {}

Value Import::argument(const OnnxPort& port, const Shape& shape) {
  arguments_.push_back(port.name);
  return builder.input({dtype_of(port.type).value(), shape}, row_major_strides(shape));
}

Value Import::weight(const OnnxTensor& tensor) {
  const bool has_4_bits = bits_of(tensor.type) == 4;
  const std::optional<DType> dtype = has_4_bits ? DType::U8 : dtype_of(tensor.type);
  if (!dtype)
    fail(ErrorKind::Unsupported, "braze lacks ONNX's data type {}", static_cast<int>(tensor.type));
  const Layout layout =
      row_major(*dtype, has_4_bits ? std::vector{std::ssize(tensor.bytes)} : tensor.shape);
  const Shape shape(layout.sizes.begin(), layout.sizes.end());
  const std::string_view bytes = tensor.bytes;
  const std::size_t width = byte_size(*dtype);
  Value stored;
  if (bytes.empty() || bytes.starts_with(bytes.substr(width))) {
    stored =
        builder.literal(bytes.empty() ? 0.0 : scalar_at(bytes.data(), *dtype, 0), *dtype, shape);
  } else {
    if (counted_.insert(bytes.data()).second) weight_bytes_ += std::ssize(bytes);
    weights_.emplace_back(Tensor(view_of(layout, bytes.data()), tensor.owner));
    stored = builder.input({*dtype, shape}, row_major_strides(shape), true);
  }
  if (!has_4_bits) return stored;
  return unpacked(stored, {tensor.shape.begin(), tensor.shape.end()}, tensor.type == OnnxType::I4);
}

Value Import::seed() {
  weights_.emplace_back();
  return builder.input({DType::I64, {}}, {});
}

std::optional<Elements> Import::elements_of(const node::Input& input) const {
  const std::int64_t position = input.index - std::ssize(arguments_);
  if (position < 0 || !weights_[position]) return std::nullopt;
  const Tensor& weight = weights_[position].value();
  Elements elements;
  for (std::int64_t k = 0; k < weight.element_count(); ++k)
    elements.push_back(element_of(scalar_at(weight.data(), weight.dtype(), k)));
  return elements;
}

Elements Import::read_at_run_time(Value x) {
  if (!request.probe) {
    fail(ErrorKind::Unsupported,
         "a size or a setting depends on data, which only a call of the ONNX file can give");
  }
  if (host_calls_ == kMostReads || !is_small(x, kMostReadElements)) {
    fail(ErrorKind::Unsupported, "over {} lists, or {} numbers in one, depend on data", kMostReads,
         kMostReadElements);
  }
  const bool is_real = is_float(x.dtype());
  const Value bits =
      flatten(is_real ? builder.bitcast(cast(x, DType::F64), DType::I64) : cast(x, DType::I64));
  // In halves, so that no guard overflows.
  const Value list = builder.concat({apply(Op::ShiftRight, {bits, 32}), bits & UINT32_MAX}, 0);
  const std::vector<std::int64_t> halves = request.probe(closed({list}));
  const std::size_t count = halves.size() / 2;
  node::HostCall call{host_calls_++, "read_sizes", {{1}}, {}};
  Elements elements;
  for (std::size_t k = 0; k < halves.size(); ++k) {
    const std::int64_t value = k < count ? 0 : halves[k - count] << 32 | halves[k];
    const bool is_size = !is_real && x.dtype() != DType::Bool && value > 0 && value <= INT32_MAX;
    const Expr symbol = sizes.declare(halves[k], is_size ? std::optional(1) : std::nullopt, "data");
    call.defines.push_back(symbol.as_atom()->id);
    const Expr low = is_size ? 1 : halves[k], high = is_size ? INT32_MAX : halves[k];
    sizes.guard(symbol - low, symbol, ">=", low);
    sizes.guard(high - symbol, symbol, "<=", high);
    if (k < count) continue;
    elements.push_back(is_real ? Element(std::bit_cast<double>(value))
                               : Fraction{is_size ? symbol : value});
  }
  builder.host_call(std::move(call), {list});
  return elements;
}

void Import::spend(std::int64_t work) {
  work_ += work;
  if (work_ > kMostWork) fail(ErrorKind::OutOfMemory, "its graph is too large");
}

void Import::check_memory(Value x) {
  const Graph& graph = builder.graph();
  while (is_constant_.size() < graph.nodes.size()) {
    const Node& node = graph.nodes[is_constant_.size()];
    const auto* input = node.as<node::Input>();
    is_constant_.push_back(
        input != nullptr ? input->frozen : std::ranges::all_of(node.inputs, [&](NodeId id) -> bool {
          return is_constant_[id];
        }));
  }
  static const std::int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::int64_t bytes = sizes.hint(count(x)) * byte_size(x.dtype());
  const bool is_stored = !is_view(x.node()) && !x.node().inputs.empty();
  if (is_constant_[x.id] && is_small(x, kMostOnnxElements) && !x.node().as<node::Input>())
    constant_bytes_ += is_stored ? bytes : bytes / kConstantBytesPerByte;
  if ((is_stored && bytes > memory) ||
      constant_bytes_ > kFreeConstantBytes + kConstantBytesPerByte * weight_bytes_)
    fail(ErrorKind::OutOfMemory, "a result of {} is too large", size_text(bytes));
}

ClosedGraph Import::closed(const Values& results) const {
  ClosedGraph closed{builder.graph(), arguments_, weights_, sizes.guards()};
  for (const Value result : results)
    closed.graph.outputs.push_back({result.id, row_major_strides(result.shape())});
  drop_unused_weights(closed);
  return closed;
}

Scope::Scope(Import& import) : Scope(import, nullptr, nullptr) {}
Scope::Scope(Scope& outer, Nested& nested) : Scope(outer.import, &outer, &nested) {}

Scope::Scope(Import& import, Scope* outer, Nested* nested)
    : import(import),
      builder(nested != nullptr ? nested->builder() : import.builder),
      aten(builder,
           [this] {
             if (!is_whole_graph()) fail(ErrorKind::Unsupported, "it is random, and in a subgraph");
             return this->import.seed();
           }),
      outer_(outer),
      nested_(nested),
      evaluator_(
          import.sizes, [this](Value x) { return of_input(x); },
          [&import](std::int64_t work) { import.spend(work); }) {
  import.sizes.builders.push_back(&builder);
  builder.check_broadcasts(
      [&sizes = import.sizes](const Expr& a, const Expr& b) { sizes.require_equal(a, b); });
}

Scope::~Scope() { std::erase(import.sizes.builders, &builder); }

Value Scope::adopt(Value x) {
  return x.builder == &builder ? x : nested_->capture(outer_->adopt(x));
}

std::optional<Value> Scope::source_of(Value x) const {
  const auto* input = x.node().as<node::Input>();
  return input != nullptr && nested_ != nullptr ? nested_->source_of(*input) : std::nullopt;
}

std::optional<Elements> Scope::of_input(Value x) {
  if (is_whole_graph()) return import.elements_of(*x.node().as<node::Input>());
  const std::optional<Value> source = source_of(x);
  const Elements* elements = source ? outer_->known(*source) : nullptr;
  return elements != nullptr ? std::optional(*elements) : std::nullopt;
}

const Elements& Scope::needed(Value x) {
  if (const Elements* elements = known(x)) return *elements;
  // Of a shape, only the entries that depend on data are read.
  Node node = x.node();  // A copy, as reading adds nodes.
  const auto is_plain = [&](NodeId id) {
    const Value operand{&builder, id};
    return is_small(operand, kMostReadElements) &&
           (known(operand) != nullptr || !is_float(operand.dtype()));
  };
  const bool is_arithmetic = node.as<node::Pointwise>() && node.type.dtype != DType::Bool;
  const bool selects = is_view(node) && is_small({&builder, node.inputs[0]}, kMostOnnxAxes);
  if ((is_arithmetic || selects || node.as<node::Concat>()) && depth_ < kDeepestArithmetic &&
      std::ranges::all_of(node.inputs, is_plain)) {
    ++depth_;
    const std::shared_ptr<void> leaving(nullptr, [&](void*) { --depth_; });
    for (const NodeId id : node.inputs) needed({&builder, id});
    if (const Elements* elements = known(x)) return *elements;
  }
  const std::optional<Value> source = source_of(x);
  if (!source && !is_whole_graph())
    fail(ErrorKind::Unsupported, "a size or a setting in a subgraph depends on data");
  evaluator_.learn(x, source ? outer_->needed(*source) : import.read_at_run_time(x));
  return *known(x);
}

}  // namespace braze::capture::onnx
