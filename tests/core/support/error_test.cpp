#include "support/error.h"

#include <gtest/gtest.h>

namespace braze {
namespace {

TEST(Error, CarriesItsKindAndMessage) {
  try {
    fail(ErrorKind::Index, "index {} is out of range", 7);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Index);
    EXPECT_STREQ(error.what(), "index 7 is out of range");
  }
}

TEST(Error, EnsureThrowsOnlyWhenBroken) {
  EXPECT_NO_THROW(ensure(true, "holds"));
  EXPECT_THROW(ensure(false, "broken"), Error);
}

}  // namespace
}  // namespace braze
