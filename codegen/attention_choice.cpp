#include "codegen/attention_choice.h"

#include <array>

namespace braze::codegen {

AttentionMethod choose_attention(bool trains, std::int64_t queries, std::int64_t keys,
                                 AttentionLimits limits) {
  if (!trains && queries <= limits.most_decode_queries) return AttentionMethod::Decode;
  return keys > 0 && keys <= limits.most_short_keys ? AttentionMethod::Short
                                                    : AttentionMethod::Tiled;
}

const char* describe(AttentionMethod method) {
  constexpr std::array kReasons = {"tiled online softmax, as there are many keys",
                                   "whole rows of scores, as there are few keys",
                                   "one query at a time, as there are very few"};
  return kReasons.at(static_cast<std::size_t>(method));
}

}  // namespace braze::codegen
