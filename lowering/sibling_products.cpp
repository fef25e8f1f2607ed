#include "lowering/sibling_products.h"

#include <algorithm>

#include "lowering/epilogue_fusion.h"

namespace braze {
namespace {

/// True if the call touches `buffer` only at the position of each element in its result.
bool keeps_to_own_element(const Call& call, BufferId buffer) {
  if (std::ranges::count(call.arguments, buffer, &TensorRef::buffer) > 0) return false;
  if (!call.epilogue) return true;
  const std::vector<Loop>& loops = call.epilogue->outer;
  const Expr own = loops.back().variable +
                   (loops.size() > 1 ? loops.front().variable * columns_of(call) : Expr());
  return std::ranges::all_of(accesses_of(*call.epilogue), [&](const Instr* access) {
    return access->buffer != buffer || access->expr == own;
  });
}

}  // namespace

bool are_siblings(const ProgramStep& early, const ProgramStep& late, bool have_same_regions) {
  const auto* first = std::get_if<Call>(&early.action);
  const auto* second = std::get_if<Call>(&late.action);
  if (first == nullptr || second == nullptr) return false;
  const TensorRef& left = first->arguments[0];
  const TensorRef& other = second->arguments[0];
  if (left.buffer != other.buffer || left.offset != other.offset || left.type != other.type ||
      left.strides != other.strides) {
    return false;
  }
  const Footprint before = footprint_of(early);
  const Footprint after = footprint_of(late);
  const auto is_used_before = [&](BufferId id) {
    return std::ranges::binary_search(before.reads, id) ||
           std::ranges::binary_search(before.writes, id);
  };
  if (std::ranges::any_of(after.writes, is_used_before)) return false;
  return std::ranges::all_of(after.reads, [&](BufferId id) {
    return !std::ranges::binary_search(before.writes, id) ||
           (have_same_regions && keeps_to_own_element(*first, id) &&
            keeps_to_own_element(*second, id));
  });
}

}  // namespace braze
