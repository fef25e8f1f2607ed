#include "cache/bundle.h"

#include <gmock/gmock.h>

#include "support/files.h"
#include "tests/core/scratch.h"

namespace braze::cache {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Bundle : public testing::Test {
 protected:
  Bundle() {
    std::vector<std::string> keys;
    for (const char* text : {"one", "two\nlines"}) {
      source.put(digest(text), {"kernel", text, "avx2"}, text);
      keys.push_back(digest(text).hex());
    }
    std::ostringstream out;
    export_bundle(source, keys, out);
    bundle = out.str();
  }

  /// Why it is refused. That must leave nothing behind.
  [[nodiscard]] std::string refusal(const std::string& text, const Store& into) const {
    try {
      import_bundle(into, text);
    } catch (const Error& error) {
      EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
      return error.what();
    }
    return "";
  }

  ScratchFolder scratch;
  Store source{scratch.path() / "source"};
  Store target{scratch.path() / "target"};
  std::string bundle;
};

TEST_F(Bundle, CarriesEntriesToAnotherFolder) {
  EXPECT_EQ(import_bundle(target, bundle), 2U);
  EXPECT_EQ(target.get(digest("two\nlines")), "two\nlines");
  EXPECT_EQ(target.read(digest("one").hex()).value().label.description, "one");
}

TEST_F(Bundle, TheFirstVersionStillOpens) {
  EXPECT_EQ(import_bundle(target, MappedFile("tests/core/cache/version_1.bundle").bytes()), 2U);
  EXPECT_EQ(target.get(digest("two\nlines")), "two\nlines");
}

TEST_F(Bundle, EveryTruncationAndChangedByteIsRefused) {
  for (std::size_t i = 0; i < bundle.size(); ++i) {
    std::string changed = bundle;
    changed[i] ^= 1;
    for (const std::string& damaged : {changed, bundle.substr(0, i), bundle + bundle[i]})
      EXPECT_NE(refusal(damaged, target), "") << "at byte " << i;
  }
}

TEST_F(Bundle, APathInPlaceOfAKeyIsRefused) {
  for (const std::string& path : {std::string("../escaped"), (scratch.path() / "x").string()}) {
    const std::string file = encode_entry(path, {"kernel", "", ""}, "code");
    const std::string text =
        fmt::format("braze cache bundle 1\n{} {}\n{}end 1\n", path, file.size(), file);
    EXPECT_THAT(refusal(text, target), HasSubstr("not a key"));
  }
}

TEST_F(Bundle, ANewerVersionIsRefused) {
  EXPECT_THAT(refusal("braze cache bundle 2\nend 0\n", target), HasSubstr("use a newer braze"));
}

TEST_F(Bundle, AHugeEntryIsRefusedUnread) {
  const std::string text =
      fmt::format("braze cache bundle 1\n{} {}\n", digest("").hex(), 1LL << 50);
  EXPECT_THAT(refusal(text, target), HasSubstr("is over 256.0 MiB"));
}

TEST_F(Bundle, ArrivesWholeOrNotAtAll) {
  EXPECT_THAT(refusal(bundle, target.with_limit(4096)), HasSubstr("cache_max_size"));
  target.put(digest("old"), {"kernel", "", ""}, "");
  fs::last_write_time(target.folder() / (digest("old").hex() + ".braze"),
                      fs::file_time_type::clock::now() - std::chrono::hours(1));
  import_bundle(target.with_limit(8192), bundle);
  EXPECT_TRUE(target.get(digest("one")) && target.get(digest("two\nlines")));
  EXPECT_EQ(target.files().size(), 2U);
}

}  // namespace
}  // namespace braze::cache
