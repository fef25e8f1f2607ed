#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace braze {

/// Nothing, unless `text` is JSON of at most this depth that converts to a T.
template <class T>
std::optional<T> from_json_text(std::string_view text, int deepest) {
  struct TooDeep {};
  const auto limit_depth = [deepest](int depth, auto /*event*/, auto& /*value*/) {
    if (depth > deepest) throw TooDeep();
    return true;
  };
  try {
    return nlohmann::json::parse(text, limit_depth).template get<T>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  } catch (const TooDeep&) {
    return std::nullopt;
  }
}

/// On one line, with bytes that are not UTF-8 replaced.
inline std::string to_json_text(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace braze
