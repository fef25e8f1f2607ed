#include "cache/store.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/core/scratch.h"

namespace braze::cache {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Clock = std::chrono::system_clock;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::uintmax_t kBlock = 4096;

Digest key_of(int number) { return digest(std::to_string(number)); }

/// Runs `work` in `count` processes at once. Each must return true.
void in_processes(int count, const std::function<bool(int)>& work) {
  for (int k = 0; k < count; ++k) {
    if (fork() == 0) _exit(work(k) ? 0 : 1);
  }
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
}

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

  void set_last_use(const Digest& entry, std::chrono::hours ago) const {
    fs::last_write_time(file_of(entry), fs::file_time_type::clock::now() - ago);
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
  EXPECT_TRUE(store.files().empty());
  EXPECT_EQ(store.prune(0).entries, 0U);
  EXPECT_FALSE(fs::exists(store.folder()));
}

TEST_F(StoreTest, ListsLabels) {
  store.put(key, label, "payload");
  const std::vector<EntryFile> entries = store.files();
  ASSERT_EQ(entries.size(), 1U);
  EXPECT_EQ(entries[0].key, key.hex());
  EXPECT_EQ(store.read(key.hex()).value().label.description, label.description);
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
  EXPECT_THAT(expect_one_warning(store), HasSubstr("cache_shared is off"));
}

TEST_F(StoreTest, ASharedFolderIsOpenToItsGroupAndNoOneElse) {
  const Store shared(store.folder(), Store::kNoLimit, Trust::Group);
  shared.put(key, label, "payload");
  EXPECT_EQ(shared.get(key), "payload");
  EXPECT_EQ(fs::status(shared.folder()).permissions() & fs::perms::all, fs::perms{0770});
  EXPECT_EQ(fs::status(file_of(key)).permissions(), fs::perms{0660});
  fs::permissions(shared.folder(), fs::perms::others_write, fs::perm_options::add);
  EXPECT_THAT(expect_one_warning(shared), HasSubstr("all users can write"));
}

TEST_F(StoreTest, FollowsNoLink) {
  store.put(key, label, "payload");
  fs::rename(file_of(key), scratch.path() / "elsewhere");
  fs::create_symlink(scratch.path() / "elsewhere", file_of(key));
  EXPECT_EQ(store.get(key), std::nullopt);
}

TEST_F(StoreTest, RefusesAHugeFileUnread) {
  store.put(key, label, "payload");
  fs::resize_file(file_of(key), std::uintmax_t{1} << 40);
  EXPECT_EQ(store.get(key), std::nullopt);
}

TEST_F(StoreTest, RefusesALabelThatNestsDeeply) {
  const auto with_extra = [&](const std::string& json) {
    const std::string body = "{\"extra\": " + json + "}\npayload";
    const std::string checksum = digest_parts({key.hex(), body}).hex();
    return decode_entry(key.hex(), "braze cache entry 1\n" + checksum + "\n" + body);
  };
  EXPECT_TRUE(with_extra("[1]"));
  EXPECT_FALSE(with_extra(std::string(100'000, '[') + std::string(100'000, ']')));
}

TEST_F(StoreTest, AFullDiskCostsOneWarningAndLeavesNoFile) {
  in_processes(1, [&](int) {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit room{kBlock, kBlock};
    setrlimit(RLIMIT_FSIZE, &room);
    testing::internal::CaptureStderr();
    for (int k = 0; k < 3; ++k) store.put(key_of(k), label, std::string(2 * kBlock, 'x'));
    return std::ranges::count(testing::internal::GetCapturedStderr(), '\n') == 1;
  });
  EXPECT_TRUE(fs::is_empty(store.folder()));
}

TEST_F(StoreTest, MakesAVanishedFolderAgain) {
  store.put(key, label, "one");
  fs::remove_all(store.folder());
  EXPECT_EQ(store.get(key), std::nullopt);
  store.put(key, label, "two");
  EXPECT_EQ(store.get(key), "two");
}

TEST_F(StoreTest, AKilledWriterLeavesTheOldEntryOrTheNew) {
  const std::string payload(1 << 20, 'x');
  for (int round = 0; round < 20; ++round) {
    store.put(key, label, "old");
    const pid_t writer = fork();
    while (writer == 0) store.put(key, label, payload);
    std::this_thread::sleep_for(std::chrono::microseconds(300 * round));
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    const std::optional<std::string> seen = store.get(key);
    EXPECT_TRUE(seen == "old" || seen == payload);
  }
  store.prune(0, Clock::time_point::max());
  EXPECT_TRUE(fs::is_empty(store.folder()));
}

TEST_F(StoreTest, TheLeastRecentlyUsedMakeRoom) {
  const Store small = store.with_limit(10 * kBlock);
  for (int k = 0; k < 10; ++k) {
    small.put(key_of(k), label, "payload");
    set_last_use(key_of(k), std::chrono::hours(20 - k));
  }
  ASSERT_TRUE(small.get(key_of(0)));
  small.put(key_of(10), label, "payload");
  std::vector<int> missing;
  for (int k = 0; k <= 10; ++k) {
    if (!small.has(key_of(k).hex())) missing.push_back(k);
  }
  EXPECT_THAT(missing, ElementsAre(1, 2));
}

TEST_F(StoreTest, StaysWithinItsLimitWithoutItsTally) {
  const Store small = store.with_limit(5 * kBlock);
  for (int k = 0; k < 40; ++k) {
    if (k % 7 == 0) fs::remove(store.folder() / "braze-usage");
    small.put(key_of(k), label, "payload");
    EXPECT_LE(small.files().size(), 5U);
  }
}

TEST_F(StoreTest, AnEntryAboveTheLimitEvictsNothing) {
  const Store small = store.with_limit(2 * kBlock);
  small.put(key, label, "payload");
  small.put(key_of(1), label, std::string(2 * kBlock, 'x'));
  EXPECT_EQ(small.get(key), "payload");
  EXPECT_EQ(small.files().size(), 1U);
}

TEST_F(StoreTest, PrunesByAge) {
  for (int k = 0; k < 3; ++k) {
    store.put(key_of(k), label, "payload");
    set_last_use(key_of(k), std::chrono::hours(10 * k));
  }
  EXPECT_EQ(store.prune(Store::kNoLimit, Clock::now() - std::chrono::hours(15)).entries, 1U);
  EXPECT_FALSE(store.has(key_of(2).hex()));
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
  EXPECT_EQ(store.prune(0, Clock::time_point::max()).entries, 1U);
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(store.folder()), {}),
              testing::UnorderedElementsAreArray(others));
}

TEST_F(StoreTest, ProcessesThatShareAKeySeeOnlyWholeEntries) {
  in_processes(16, [&](int process) {
    for (int i = 0; i < 20; ++i) {
      store.put(key, label, std::string(50'000, static_cast<char>('a' + process)));
      const std::string seen = store.get(key).value_or("?");
      if (seen != std::string(50'000, seen[0])) return false;
    }
    return true;
  });
  EXPECT_EQ(store.files().size(), 1U);
}

TEST_F(StoreTest, PruningBesideUsersGivesThemTheirEntryOrNone) {
  const Store small = store.with_limit(8 * kBlock);
  in_processes(4, [&](int process) {
    testing::internal::CaptureStderr();
    for (int i = 0; i < 200; ++i) {
      const std::string payload = std::to_string(i % 20);
      if (process == 0) small.prune(0);
      small.put(key_of(i % 20), label, payload);
      if (small.get(key_of(i % 20)).value_or(payload) != payload) return false;
    }
    return testing::internal::GetCapturedStderr().empty();
  });
}

TEST(DefaultFolder, FollowsXdg) {
  const ScopedVariable home("HOME", "/home/user");
  const ScopedVariable relative("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(Store::default_folder(), "/home/user/.cache/braze");
  const ScopedVariable absolute("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(Store::default_folder(), "/caches/braze");
}

}  // namespace
}  // namespace braze::cache
