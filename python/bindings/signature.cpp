#include "python/bindings/signature.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "graph/text/parser.h"

namespace braze::python {
namespace {

using SavedSymbol = std::tuple<Slot, int, std::optional<std::int64_t>>;
using SavedTensors = std::vector<std::tuple<Slot, std::string>>;
using SavedCall = std::tuple<SavedTensors, std::optional<Slot>, std::optional<SavedSymbol>, bool>;
using Saved = std::tuple<std::vector<Slot>, std::vector<SavedSymbol>, SavedTensors,
                         std::vector<SavedCall>, int>;

SavedSymbol save(const Signature::Symbol& symbol) { return {symbol.slot, symbol.id, symbol.least}; }

SavedTensors save(const std::vector<Signature::Fresh>& tensors) {
  SavedTensors saved;
  for (const auto& [slot, offset] : tensors) saved.emplace_back(slot, to_string(offset));
  return saved;
}

Signature::Symbol load(const SavedSymbol& saved) {
  const auto& [slot, id, least] = saved;
  return {slot, id, least};
}

std::vector<Signature::Fresh> load(const SavedTensors& saved, int symbol_count) {
  std::vector<Signature::Fresh> tensors;
  for (const auto& [slot, offset] : saved)
    tensors.push_back({slot, parse_expr(offset, symbol_count)});
  return tensors;
}

}  // namespace

nb::object save(const Signature& signature) {
  Saved saved{signature.inputs, {}, save(signature.outputs), {}, signature.symbol_count};
  auto& [inputs, symbols, outputs, calls, symbol_count] = saved;
  for (const Signature::Symbol& symbol : signature.symbols) symbols.push_back(save(symbol));
  for (const auto& [arguments, result, defines, borrows] : signature.host_calls) {
    calls.emplace_back(save(arguments), result,
                       defines ? std::optional(save(*defines)) : std::nullopt, borrows);
  }
  return nb::cast(saved);
}

Signature load_signature(nb::handle saved) {
  const auto [inputs, symbols, outputs, calls, symbol_count] = nb::cast<Saved>(saved);
  Signature signature{inputs, {}, load(outputs, symbol_count), {}, symbol_count};
  for (const SavedSymbol& symbol : symbols) signature.symbols.push_back(load(symbol));
  for (const auto& [arguments, result, defines, borrows] : calls) {
    signature.host_calls.push_back({load(arguments, symbol_count), result,
                                    defines ? std::optional(load(*defines)) : std::nullopt,
                                    borrows});
  }
  return signature;
}

}  // namespace braze::python
