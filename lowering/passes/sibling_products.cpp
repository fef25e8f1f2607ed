#include "lowering/passes/sibling_products.h"

#include <algorithm>

#include "lowering/passes/epilogue_fusion.h"

namespace braze::lowering {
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
  const auto may_follow = [&](const std::vector<BufferId>& uses,
                              const std::vector<BufferId>& earlier) {
    return std::ranges::all_of(uses, [&](BufferId id) {
      return !std::ranges::binary_search(earlier, id) ||
             (have_same_regions && keeps_to_own_element(*first, id) &&
              keeps_to_own_element(*second, id));
    });
  };
  return may_follow(after.reads, before.writes) && may_follow(after.writes, before.reads) &&
         may_follow(after.writes, before.writes);
}

}  // namespace braze::lowering
