#include <gmock/gmock.h>

#include <vector>

#include "support/error.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/text.h"
#include "support/version.h"
#include "support/worker_threads.h"

namespace braze::support {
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

TEST(Text, ReadsSizesAndTimes) {
  for (const char* text : {"2G", "2g", "2GB", "2GiB", " 2 gib ", "2048M", "2147483648", "2.0Gi"})
    EXPECT_EQ(parse_size(text), 2U << 30) << text;
  for (const char* text : {"", "G", "-1", "2X", "2GG", "nan", "inf", "1e30", "1,5G"})
    EXPECT_THROW(parse_size(text), Error) << text;
  EXPECT_EQ(parse_size(size_text(3 << 19)), 3U << 19);
  EXPECT_EQ(parse_duration("1.5h"), 5400);
  EXPECT_EQ(parse_duration("2 days"), parse_duration("48h"));
  EXPECT_THROW(parse_duration("30"), Error);
}

TEST(Version, TheBuildHasAHash) { EXPECT_THAT(build_id(), testing::MatchesRegex("[0-9a-f]{16,}")); }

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
    run_on_workers("testing", count, [&](std::size_t i) { ++runs[i]; });
    EXPECT_THAT(runs, testing::Each(1));
  }
}

TEST(Workers, PassOnAnException) {
  EXPECT_THAT(
      [] { run_on_workers("testing", 10, [](std::size_t i) { ensure(i != 7, "task {}", i); }); },
      ThrowsMessage<Error>(HasSubstr("task 7")));
}

}  // namespace
}  // namespace braze::support
