#include "codegen_cpu/emit/kernel_loader.h"

#include <gmock/gmock.h>

#include "cache/store.h"
#include "tests/core/scratch.h"

namespace braze::codegen_cpu {
namespace {

using testing::ElementsAre;

KernelSource returning(int value) {
  return {.description = "a constant",
          .text = fmt::format("extern \"C\" int constant() {{ return {}; }}", value)};
}

std::vector<int> results(const LoadedKernels& kernels) {
  std::vector<int> values;
  values.reserve(kernels.code.size());
  for (const auto& code : kernels.code) {
    values.push_back(reinterpret_cast<int (*)()>(code->symbol("constant"))());
  }
  return values;
}

/// Compiled, hits, misses.
std::vector<int> counts(const LoadedKernels& kernels) {
  return {kernels.counts.compiled, kernels.counts.cache_hits, kernels.counts.cache_misses};
}

class KernelLoader : public testing::Test {
 protected:
  ScratchFolder scratch;
  cache::Store cache{scratch.path()};
  std::vector<KernelSource> sources = {returning(1), returning(200), returning(1)};
};

TEST_F(KernelLoader, CompilesEqualTextsOnce) {
  const LoadedKernels kernels = load_kernels(sources, host_isa(), nullptr);
  EXPECT_THAT(results(kernels), ElementsAre(1, 200, 1));
  EXPECT_THAT(counts(kernels), ElementsAre(2, 0, 0));
}

TEST_F(KernelLoader, CompilesOnlyWhatTheCacheLacks) {
  EXPECT_THAT(counts(load_kernels(sources, host_isa(), &cache)), ElementsAre(2, 0, 2));
  sources.push_back(returning(3));
  const LoadedKernels kernels = load_kernels(sources, host_isa(), &cache);
  EXPECT_THAT(results(kernels), ElementsAre(1, 200, 1, 3));
  EXPECT_THAT(counts(kernels), ElementsAre(1, 2, 1));
}

TEST_F(KernelLoader, KeepsLevelsApart) {
  load_kernels(sources, Isa::Avx2, &cache);
  EXPECT_THAT(counts(load_kernels(sources, Isa::Sse42, &cache)), ElementsAre(2, 0, 2));
}

TEST_F(KernelLoader, NeverLoadsCodeForAHigherLevel) {
  sources.resize(1);
  const auto only_file = [&] { return cache.folder() / (cache.files().at(0).key + ".braze"); };
  load_kernels(sources, Isa::Avx512, &cache);
  const std::filesystem::path wide = only_file();
  const std::string content = read_file(wide);
  EXPECT_THAT(counts(load_kernels(sources, Isa::Avx2, &cache)), ElementsAre(1, 0, 1));
  std::filesystem::remove(wide);
  write_file(only_file(), content);
  EXPECT_THAT(counts(load_kernels(sources, Isa::Avx2, &cache)), ElementsAre(1, 0, 1));
}

TEST_F(KernelLoader, ReplacesDamagedEntries) {
  load_kernels(sources, host_isa(), &cache);
  for (const auto& file : std::filesystem::directory_iterator(cache.folder())) {
    std::filesystem::resize_file(file, file.file_size() - 1);
  }
  EXPECT_THAT(counts(load_kernels(sources, host_isa(), &cache)), ElementsAre(2, 0, 2));
  EXPECT_THAT(counts(load_kernels(sources, host_isa(), &cache)), ElementsAre(0, 2, 0));
}

TEST_F(KernelLoader, ReportsTheLineWithinTheKernel) {
  sources.push_back({.description = "broken", .text = "\nint x = missing;"});
  EXPECT_THAT([&] { load_kernels(sources, host_isa(), &cache); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("kernel.cpp:2:")));
}

}  // namespace
}  // namespace braze::codegen_cpu
