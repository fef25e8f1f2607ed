#pragma once

#include <iosfwd>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace braze::api {

using Json = nlohmann::ordered_json;

void print_json(std::ostream& out, const Json& value);

/// Cells are made printable, and lined up. Those of `right_aligned` columns end together.
void print_table(std::ostream& out, const std::vector<std::vector<std::string>>& rows,
                 const std::vector<std::size_t>& right_aligned = {});

/// "1 entry", "2 entries"
std::string entries_text(std::size_t count);

}  // namespace braze::api
