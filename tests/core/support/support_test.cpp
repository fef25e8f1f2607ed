#include <gmock/gmock.h>

#include <vector>

#include "support/error.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/worker_threads.h"

namespace braze {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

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

TEST(Hash, IsXxh128) { EXPECT_EQ(digest("").hex(), "99aa06d3014798d86001c324468d497f"); }

TEST(Hash, SeesWherePartsEnd) {
  EXPECT_EQ(digest_parts({"ab", "c"}), digest_parts({"ab", "c"}));
  EXPECT_NE(digest_parts({"ab", "c"}), digest_parts({"a", "bc"}));
}

TEST(Log, AComponentsLevelBeatsTheGeneralOne) {
  set_log_levels("fusion=debug, warn");
  testing::internal::CaptureStderr();
  log_debug("fusion", "shown {}", "{braces}");
  log_info("cache", "hidden");
  log_warn("cache", "warned");
  const std::string text = testing::internal::GetCapturedStderr();
  set_log_levels("warn");
  EXPECT_THAT(text, HasSubstr("[braze.fusion] [debug] shown {braces}\n"));
  EXPECT_THAT(text, HasSubstr("warned"));
  EXPECT_THAT(text, testing::Not(HasSubstr("hidden")));
}

TEST(Log, ABadSpecListsTheLevelsAndChangesNothing) {
  EXPECT_THAT([] { set_log_levels("debug,fusion=loud"); },
              ThrowsMessage<Error>(HasSubstr("debug, info, warn, error, off")));
  EXPECT_FALSE(log_enabled(LogLevel::Debug, "cache"));
}

TEST(Workers, RunEachTaskOnce) {
  for (const std::size_t count : {0, 1, 1000}) {
    std::vector<int> runs(count);
    run_on_workers(count, [&](std::size_t i) { ++runs[i]; });
    EXPECT_THAT(runs, testing::Each(1));
  }
}

TEST(Workers, PassOnAnException) {
  EXPECT_THAT([] { run_on_workers(10, [](std::size_t i) { ensure(i != 7, "task {}", i); }); },
              ThrowsMessage<Error>(HasSubstr("task 7")));
}

}  // namespace
}  // namespace braze
