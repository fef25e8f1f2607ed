#include "lowering/ir/body_builder.h"

#include "lowering/ir/printer.h"

namespace braze::lowering {
namespace {

Instr renumbered(Instr instr, const std::vector<InstrId>& ids) {
  for (InstrId& operand : instr.operands) operand = ids[operand];
  if (instr.predicate != kAlways) instr.predicate = ids[instr.predicate];
  instr.expr = instr.expr.substitute([&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::Value || ids[atom.id] == atom.id) return std::nullopt;
    return Expr::variable(AtomKind::Value, ids[atom.id], atom.extent());
  });
  return instr;
}

void for_each_use(const Instr& instr, const std::function<void(InstrId)>& visit) {
  for (const InstrId operand : instr.operands) visit(operand);
  if (instr.predicate != kAlways) visit(instr.predicate);
  instr.expr.for_each_variable([&](const Atom& atom) {
    if (atom.kind == AtomKind::Value) visit(atom.id);
  });
}

}  // namespace

InstrId BodyBuilder::add(Instr instr) {
  const auto id = static_cast<InstrId>(body_.size());
  auto& known = known_[instr.buffer];
  if (!instr.has_effect()) {
    const auto [entry, is_new] = known.try_emplace(to_string(instr), id);
    if (!is_new) return entry->second;
  } else if (instr.writes()) {
    known.clear();
    if (instr.kind == Instr::Kind::Store && instr.predicate == kAlways) {
      Instr reload = instr;
      reload.kind = Instr::Kind::Load;
      reload.operands.clear();
      known.emplace(to_string(reload), instr.operands[0]);
    }
  }
  body_.push_back(std::move(instr));
  return id;
}

InstrId BodyBuilder::constant(Scalar value, DType dtype) {
  return add({.kind = Instr::Kind::Constant, .dtype = dtype, .constant = value});
}

InstrId BodyBuilder::apply(Op op, DType dtype, std::vector<InstrId> operands) {
  return add(
      {.kind = Instr::Kind::Apply, .dtype = dtype, .operands = std::move(operands), .op = op});
}

InstrId BodyBuilder::guard(InstrId predicate, std::span<const Expr> conditions) {
  for (const Expr& condition : conditions) {
    if (provably_le(0, condition)) continue;
    const InstrId test = add({.kind = Instr::Kind::Test, .dtype = DType::Bool, .expr = condition});
    predicate = predicate == kAlways ? test : apply(Op::And, DType::Bool, {predicate, test});
  }
  return predicate;
}

void BodyBuilder::append(const std::vector<Instr>& other) {
  std::vector<InstrId> ids;
  for (const Instr& instr : other) ids.push_back(add(renumbered(instr, ids)));
}

std::vector<Instr> without_dead_code(const std::vector<Instr>& body) {
  std::vector<bool> live(body.size());
  for (std::size_t id = body.size(); id-- > 0;) {
    live[id] = live[id] || body[id].has_effect();
    if (live[id]) for_each_use(body[id], [&](InstrId used) { live[used] = true; });
  }
  std::vector<Instr> kept;
  std::vector<InstrId> ids;
  for (std::size_t id = 0; id < body.size(); ++id) {
    ids.push_back(static_cast<InstrId>(kept.size()));
    if (live[id]) kept.push_back(renumbered(body[id], ids));
  }
  return kept;
}

}  // namespace braze::lowering
