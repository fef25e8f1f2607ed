#include "api/compiler/options.h"

#include <gmock/gmock.h>

#include "tests/core/scratch.h"

namespace braze::api {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string error_of(const std::map<std::string, std::string>& arguments) {
  try {
    parse_options(arguments);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::InvalidArgument);
    return error.what();
  }
  return "no error";
}

TEST(Options, AnArgumentBeatsTheEnvironment) {
  const ScopedVariable fuse("BRAZE_FUSE", "0");
  EXPECT_FALSE(parse_options({}).fuse);
  EXPECT_TRUE(parse_options({{"fuse", "True"}}).fuse);
}

TEST(Options, AnEmptyVariableIsUnset) {
  const ScopedVariable fuse("BRAZE_FUSE", "");
  EXPECT_TRUE(parse_options({}).fuse);
}

TEST(Options, EachFlagListsItsDefaultFirstAndSetsOnlyItself) {
  for (const OptionSpec& flag : option_table()) {
    if (flag.values.find("true") == std::string_view::npos) continue;
    EXPECT_TRUE(flag.values.starts_with(flag.print({}))) << flag.key;
    Options options;
    flag.parse(options, flag.values.substr(flag.values.find(' ') + 1));
    for (const OptionSpec& spec : option_table()) {
      EXPECT_EQ(spec.print(options) != spec.print({}), spec.key == flag.key) << spec.key;
    }
  }
}

TEST(Options, AcceptsOnlyLevelsThatTheHostHas) {
  for (const Isa isa : kAllIsas) {
    EXPECT_THAT(error_of({{"isa", std::string(name(isa))}}),
                HasSubstr(host_supports(isa) ? "no error" : "this processor lacks"));
  }
  EXPECT_EQ(parse_options({{"isa", "sse4.2"}}).isa, Isa::Sse42);
}

TEST(Options, FoldersMayStartAtHome) {
  const ScopedVariable home("HOME", "/home/user");
  EXPECT_EQ(parse_options({{"dump_dir", "~/my dumps"}}).dump_dir, "/home/user/my dumps");
}

TEST(Options, TakesValuesAsPeopleTypeThem) {
  const Options options = parse_options({{"freeze", " ON "},
                                         {"fuse", ""},
                                         {"isa", "SSE4.2"},
                                         {"log", "INFO"},
                                         {"cache_max_size", "500M"},
                                         {"cache_dir", "/My Cache"}});
  EXPECT_TRUE(options.freeze && options.fuse);
  EXPECT_EQ(options.isa, Isa::Sse42);
  EXPECT_EQ(options.store().limit(), 500U << 20);
  EXPECT_EQ(options.cache_dir, "/My Cache");
  EXPECT_EQ(parse_options({{"cache_max_size", "0"}}).store().limit(), cache::Store::kNoLimit);
}

TEST(Options, AMistypedVariableGetsOneWarningWithTheNearest) {
  const ScopedVariable typo("BRAZE_CACHEDIR", "/somewhere");
  testing::internal::CaptureStderr();
  parse_options({});
  parse_options({});
  const std::string logged = testing::internal::GetCapturedStderr();
  EXPECT_THAT(logged, AllOf(HasSubstr("BRAZE_CACHEDIR"), HasSubstr("nearest is BRAZE_CACHE_DIR")));
  EXPECT_EQ(logged.find("BRAZE_CACHEDIR"), logged.rfind("BRAZE_CACHEDIR"));
}

TEST(Options, ErrorsNameTheCauseAndWhatIsValid) {
  EXPECT_THAT(error_of({{"fues", "1"}}), AllOf(HasSubstr("fues"), HasSubstr("disable, fuse")));
  EXPECT_THAT(error_of({{"fuse", "2"}}), AllOf(HasSubstr("fuse"), HasSubstr("true or false")));
  EXPECT_THAT(error_of({{"isa", "neon"}}), HasSubstr("native, sse4.2, avx2, avx512"));
  EXPECT_THAT(error_of({{"log", "loud"}}), HasSubstr("debug, info, warn"));
  EXPECT_THAT(error_of({{"cach_dir", "x"}}), HasSubstr("the nearest is cache_dir"));
  const ScopedVariable fuse("BRAZE_FUSE", "maybe");
  EXPECT_THAT(error_of({}), HasSubstr("BRAZE_FUSE"));
}

}  // namespace
}  // namespace braze::api
