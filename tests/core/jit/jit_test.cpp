#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <future>
#include <limits>
#include <vector>

#include "codegen/jit/compiler.h"
#include "codegen/jit/loaded_code.h"
#include "support/error.h"

namespace braze::codegen {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

template <class Signature>
Signature* entry(const LoadedCode& code) {
  return reinterpret_cast<Signature*>(code.symbol("f"));
}

std::string object_returning(int value) {
  return compile_to_object(fmt::format("extern \"C\" int f() {{ return {}; }}", value), host_isa());
}

class EachIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!host_supports(GetParam())) GTEST_SKIP() << "this processor lacks " << name(GetParam());
  }
  static LoadedCode load(std::string_view source) {
    return LoadedCode(compile_to_object(source, GetParam()));
  }
};

INSTANTIATE_TEST_SUITE_P(Jit, EachIsa, testing::ValuesIn(kAllIsas));

TEST_P(EachIsa, NameParsesBack) { EXPECT_EQ(parse_isa(name(GetParam())), GetParam()); }

TEST_P(EachIsa, TargetsThatLevel) {
  const LoadedCode code = load(R"(
    extern "C" int f() {
    #if defined(__AVX512BW__)
      return 64;
    #elif defined(__AVX2__) && defined(__FMA__)
      return 32;
    #elif defined(__SSE4_2__)
      return 16;
    #endif
    })");
  EXPECT_EQ(entry<int()>(code)(), vector_bytes(GetParam()));
}

TEST_P(EachIsa, RunsVectorCodeWithConstants) {
  const LoadedCode code = load(R"(
    using V [[gnu::vector_size(64), gnu::aligned(4)]] = float;
    extern "C" void f(float* x) { *(V*)x = *(V*)x * 3.0f + V{0, 1, 2, 3, 4, 5, 6, 7}; })");
  std::vector<float> values(16, 2.0F);
  entry<void(float*)>(code)(values.data());
  EXPECT_THAT(values, testing::ElementsAre(6, 7, 8, 9, 10, 11, 12, 13, 6, 6, 6, 6, 6, 6, 6, 6));
}

TEST_P(EachIsa, RoundsTheProductBeforeTheSum) {
  const LoadedCode code = load("extern \"C\" float f(float a, float b) { return a * a - b; }");
  const float a = 1.0F + 0x1p-13F;
  EXPECT_EQ(entry<float(float, float)>(code)(a, 1.0F + 0x1p-12F), 0.0F);
}

TEST_P(EachIsa, SignedOverflowWraps) {
  const LoadedCode code = load("extern \"C\" bool f(int a) { return a + 1 > a; }");
  EXPECT_FALSE(entry<bool(int)>(code)(std::numeric_limits<int>::max()));
}

TEST_P(EachIsa, CallsTheCLibraryAndCompilerHelpers) {
  const LoadedCode code = load(R"(
    extern "C" void f(double* out, const double* x, long bytes) {
      __builtin_memcpy(out, x, bytes);
      out[1] = __builtin_fmod(x[0], x[1]);
      out[2] = __builtin_lgamma(x[0]);
      out[3] = (_Float16)(float)x[2];
      out[4] = (_Float16)x[2];
      out[5] = (double)((__int128)x[0] / (__int128)x[1]);
      out[6] = (__bf16)(float)x[2];
    })");
  const std::array x = {7.0, 2.0, 2049.0};
  std::array<double, 7> out{};
  entry<void(double*, const double*, long)>(code)(out.data(), x.data(), sizeof(double));
  EXPECT_THAT(out,
              testing::ElementsAre(7, 1, testing::DoubleEq(std::log(720)), 2048, 2048, 3, 2048));
}

TEST(Isa, AnUnknownNameListsTheLevels) {
  EXPECT_THAT([] { parse_isa("neon"); }, ThrowsMessage<Error>(HasSubstr("sse4.2, avx2, avx512")));
}

TEST(Compiler, ReportsClangsDiagnostics) {
  EXPECT_THAT([] { compile_to_object("int f() { return missing; }", Isa::Sse42); },
              ThrowsMessage<Error>(HasSubstr("undeclared identifier 'missing'")));
}

TEST(Compiler, ReadsNoFile) {
  EXPECT_THAT([] { compile_to_object("#include \"/dev/null\"", Isa::Sse42); },
              ThrowsMessage<Error>(HasSubstr("file not found")));
}

TEST(Compiler, WorksAfterABackEndError) {
  EXPECT_THROW(compile_to_object("void f() { asm(\"no_such_instruction\"); }", Isa::Sse42), Error);
  EXPECT_EQ(entry<int()>(LoadedCode(object_returning(3)))(), 3);
}

TEST(Compiler, IsDeterministic) { EXPECT_EQ(object_returning(1), object_returning(1)); }

TEST(Compiler, FingerprintTellsLevelsApart) {
  EXPECT_NE(compiler_fingerprint(Isa::Avx2), compiler_fingerprint(Isa::Avx512));
}

TEST(Compiler, RunsOnManyThreads) {
  std::vector<std::future<int>> results(16);
  for (int i = 0; i < 16; ++i) {
    results[i] = std::async(std::launch::async,
                            [i] { return entry<int()>(LoadedCode(object_returning(i)))(); });
  }
  for (int i = 0; i < 16; ++i) EXPECT_EQ(results[i].get(), i);
}

TEST(LoadedCode, ObjectsMayDefineTheSameName) {
  const LoadedCode one(object_returning(1));
  const LoadedCode two(object_returning(2));
  EXPECT_EQ(entry<int()>(one)(), 1);
  EXPECT_EQ(entry<int()>(two)(), 2);
}

TEST(LoadedCode, NamesAMissingSymbol) {
  EXPECT_THAT([] { return LoadedCode(object_returning(1)).symbol("other"); },
              ThrowsMessage<Error>(HasSubstr("other")));
  const std::string object =
      compile_to_object("extern \"C\" { void absent(); void f() { absent(); } }", host_isa());
  EXPECT_THAT([&] { return LoadedCode(object); }, ThrowsMessage<Error>(HasSubstr("absent")));
}

TEST(LoadedCode, RefusesWhatIsNotAnObject) {
  const std::string object = object_returning(1);
  EXPECT_THROW(LoadedCode(""), Error);
  EXPECT_THROW(LoadedCode("not an object"), Error);
  EXPECT_THROW(LoadedCode(object.substr(0, object.size() / 2)), Error);
}

bool is_executable(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::ifstream maps("/proc/self/maps");
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; maps >> std::hex >> begin >> dash >> end && std::getline(maps, rest);) {
    if (begin <= address && address < end) return rest.starts_with(" r-x");
  }
  return false;
}

TEST(LoadedCode, IsFreedOnDestruction) {
  auto code = std::make_unique<LoadedCode>(object_returning(1));
  const void* address = code->symbol("f");
  EXPECT_TRUE(is_executable(address));
  code.reset();
  EXPECT_FALSE(is_executable(address));
}

TEST(LoadedCode, WorksInAForkedChild) {
  const LoadedCode inherited(object_returning(40));
  const pid_t child = fork();
  if (child == 0)
    _exit(entry<int()>(inherited)() + entry<int()>(LoadedCode(object_returning(2)))());
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 42);
}

}  // namespace
}  // namespace braze::codegen
