#include "cache/store.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "tests/core/scratch.h"

namespace braze {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::HasSubstr;

class StoreTest : public testing::Test {
 protected:
  [[nodiscard]] fs::path file_of(const Digest& entry) const {
    return store.folder() / (entry.hex() + ".braze");
  }

  /// Stores twice and reads back, in a folder that should not work. Returns what was logged.
  std::string expect_one_warning(const Store& unusable) const {
    testing::internal::CaptureStderr();
    unusable.put(key, label, "one");
    unusable.put(key, label, "two");
    EXPECT_EQ(unusable.get(key), std::nullopt);
    std::string logged = testing::internal::GetCapturedStderr();
    EXPECT_EQ(std::ranges::count(logged, '\n'), 1);
    return logged;
  }

  ScratchFolder scratch;
  Store store{scratch.path() / "a folder" / "cache"};
  Digest key = digest("key");
  EntryLabel label{.kind = "kernel", .description = "add \"x\"\nrelu", .isa = "avx2"};
};

TEST_F(StoreTest, ReturnsAnyBytesThatWerePut) {
  EXPECT_EQ(store.get(key), std::nullopt);
  for (const std::string& payload : {""s, "\n"s, "a\0\xff\nb"s, std::string(1 << 20, 'x')}) {
    store.put(key, label, payload);
    EXPECT_EQ(Store(store.folder()).get(key), payload);
  }
}

TEST_F(StoreTest, ReadingMakesNoFolder) {
  EXPECT_EQ(store.get(key), std::nullopt);
  EXPECT_TRUE(store.list().empty());
  EXPECT_EQ(store.clear(), 0U);
  EXPECT_FALSE(fs::exists(store.folder()));
}

TEST_F(StoreTest, ListsLabels) {
  store.put(key, label, "payload");
  const std::vector<EntryInfo> entries = store.list();
  ASSERT_EQ(entries.size(), 1U);
  EXPECT_EQ(entries[0].key, key.hex());
  EXPECT_EQ(entries[0].label.description, label.description);
  EXPECT_EQ(entries[0].bytes, fs::file_size(file_of(key)));
}

TEST_F(StoreTest, EveryTruncationAndChangedByteIsAMiss) {
  store.put(key, label, "payload");
  const std::string intact = read_file(file_of(key));
  for (std::size_t i = 0; i < intact.size(); ++i) {
    std::string changed = intact;
    changed[i] ^= 1;
    for (const std::string& damaged : {changed, intact.substr(0, i), intact + intact[i]}) {
      write_file(file_of(key), damaged);
      EXPECT_EQ(store.get(key), std::nullopt) << "at byte " << i;
    }
  }
  EXPECT_EQ(store.list().at(0).label.kind, "damaged");
  store.put(key, label, "payload");
  EXPECT_EQ(store.get(key), "payload");
}

TEST_F(StoreTest, AnEntryUnderAnotherKeyIsAMiss) {
  store.put(key, label, "payload");
  fs::rename(file_of(key), file_of(digest("other")));
  EXPECT_EQ(store.get(digest("other")), std::nullopt);
}

TEST_F(StoreTest, MakesPrivateFoldersAndFiles) {
  store.put(key, label, "payload");
  EXPECT_EQ(fs::status(store.folder()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(file_of(key)).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(StoreTest, DistrustsAFolderThatOthersCanWrite) {
  store.put(key, label, "payload");
  fs::permissions(store.folder(), fs::perms::group_write, fs::perm_options::add);
  EXPECT_THAT(expect_one_warning(store), HasSubstr("other users can write"));
}

TEST_F(StoreTest, DistrustsAFileThatOthersCanWrite) {
  store.put(key, label, "payload");
  fs::permissions(file_of(key), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(store.get(key), std::nullopt);
}

TEST_F(StoreTest, GoesOnWithoutAFolderThatItCannotMake) {
  write_file(scratch.path() / "file", "");
  EXPECT_THAT(expect_one_warning(Store(scratch.path() / "file" / "cache")),
              HasSubstr("Not a directory"));
}

TEST_F(StoreTest, ClearRemovesOnlyItsOwnFiles) {
  store.put(key, label, "payload");
  write_file(file_of(key) += ".partial-abcdef", "half an entry");
  const std::vector<fs::path> others = {store.folder() / "model.braze", store.folder() / key.hex(),
                                        file_of(key) += ".bak"};
  for (const fs::path& path : others) write_file(path, "the user's");
  EXPECT_EQ(store.clear(), 1U);
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(store.folder()), {}),
              testing::UnorderedElementsAreArray(others));
}

TEST_F(StoreTest, ProcessesThatShareAKeySeeOnlyWholeEntries) {
  const auto write_and_read = [&](char mark) {
    for (int i = 0; i < 50; ++i) {
      store.put(key, label, std::string(50'000, mark));
      const std::string seen = store.get(key).value_or("?");
      if (seen != std::string(50'000, seen[0])) return 1;
    }
    return 0;
  };
  for (const char mark : {'a', 'b', 'c', 'd'}) {
    if (fork() == 0) _exit(write_and_read(mark));
  }
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
  EXPECT_EQ(store.list().size(), 1U);
}

TEST(DefaultFolder, FollowsXdg) {
  const ScopedVariable home("HOME", "/home/user");
  const ScopedVariable relative("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(Store::default_folder(), "/home/user/.cache/braze");
  const ScopedVariable absolute("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(Store::default_folder(), "/caches/braze");
}

}  // namespace
}  // namespace braze
