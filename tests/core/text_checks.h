#pragma once

#include <gmock/gmock.h>

#include <random>

#include "support/error.h"

namespace braze {

/// Matches a callable that throws an Error of this kind whose message holds `text`.
inline auto fails_with(ErrorKind kind, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::kind, kind),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

/// Damages `text` in many ways. Each result is refused with its line, or prints as text that
/// parses.
template <class Parse>
void check_damaged_copies(const std::string& text, const Parse& parse) {
  std::mt19937 random(text.size());
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string damaged = text;
    const std::string piece = text.substr(random() % text.size(), random() % 3);
    const std::size_t length = random() % 3;
    damaged.replace(random() % text.size(), length, piece);
    std::string printed;
    try {
      printed = to_string(parse(damaged));
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::InvalidArgument) << damaged;
      ASSERT_THAT(error.what(), testing::StartsWith("line "));
      ++refused;
    }
    ASSERT_EQ(to_string(parse(printed)), printed);
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace braze
