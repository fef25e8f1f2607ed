#include "graph/ir/printer.h"
#include "graph/passes/passes.h"
#include "graph/text/parser.h"
#include "lowering/from_graph/lower.h"
#include "lowering/ir/estimates.h"
#include "lowering/ir/printer.h"
#include "lowering/ir/verifier.h"
#include "lowering/passes/passes.h"
#include "lowering/text/parser.h"
#include "tests/core/random_graph.h"
#include "tests/core/text_checks.h"

namespace braze::lowering {
namespace {

using testing::Contains;
using testing::Field;
using testing::HasSubstr;
using testing::Not;

/// A graph after every pass, each of which must leave a valid program.
struct Fused {
  explicit Fused(const Graph& graph) : program(lower(graph)) {
    verify(program);
    refusals = fuse_kernels(program);
    verify(program);
    merge_stages(program);
    verify(program);
    shrink_temporaries(program);
    verify(program);
    text = to_string(program);
  }
  explicit Fused(std::string_view graph) : Fused(parse_graph(graph)) {}

  [[nodiscard]] const Kernel& only_kernel() const {
    EXPECT_EQ(program.steps.size(), 1) << text;
    return std::get<Kernel>(program.steps.at(0).action);
  }

  [[nodiscard]] int buffers_in_arena() const {
    const std::vector<Lifetime> lifetimes = lifetimes_of(program);
    int count = 0;
    for (std::size_t id = 0; id < lifetimes.size(); ++id) {
      if (program.buffers[id].kind == Buffer::Kind::Temporary && lifetimes[id].first >= 0) ++count;
    }
    return count;
  }

  Program program;
  std::vector<FusionRefusal> refusals;
  std::string text;
};

TEST(Fusion, SoftmaxIsOneKernelThatComputesEachExponentialOnce) {
  const Fused fused(R"(
    symbol s0 hint 512 least 2
    %0 = f32[s0, 300] input 0 [300, 1]
    %1 = f32[s0] reduce maximum [1] %0
    %2 = f32[s0, 300] reindex [a0] %1
    %3 = f32[s0, 300] sub %0 %2
    %4 = f32[s0, 300] exp %3
    %5 = f32[s0] reduce add [1] %4
    %6 = f32[s0, 300] reindex [a0] %5
    %7 = f32[s0, 300] divide %4 %6
    output %7 [300, 1])");
  EXPECT_EQ(fused.only_kernel().stages.size(), 3);
  EXPECT_EQ(fused.buffers_in_arena(), 0);
  EXPECT_THAT(fused.text, HasSubstr("local 0 f32[300]"));
  EXPECT_EQ(fused.text.find(" exp "), fused.text.rfind(" exp "));
}

TEST(Fusion, ColumnSumsShareAPassThoughOneNeedsASmallKernelFirst) {
  const Fused fused(R"(
    %0 = f32[2048, 256] input 0 [256, 1]
    %1 = f32[256] reduce maximum [0] %0
    %2 = f32[256] reindex [0, a0] %0
    %3 = f32[256] exp %2
    %4 = f32[2048, 256] reindex [a1] %3
    %5 = f32[2048, 256] mul %0 %4
    %6 = f32[256] reduce add [0] %5
    output %1 [1]
    output %6 [1])");
  const Estimates estimates(fused.program.hints);
  const auto is_pass = [&](const ProgramStep& step) {
    return estimates.work(*step.kernels().back()) >= 2048 * 256;
  };
  EXPECT_EQ(std::ranges::count_if(fused.program.steps, is_pass), 1) << fused.text;
}

/// Whether the second of three kernels stores into the buffer that the first has filled.
bool overwrites(std::string_view middle, std::string_view last = "b2") {
  Program program = parse_program(fmt::format(R"(b0 = input 0 f32[8] [1]
b1 = temporary 0 f32[8] [1]
b2 = temporary 0 f32[8] [1]
b3 = output 0 f32[8] [1]
kernel (parallel j0 < 8)
  stage ()
    %0 = f32 load b0[j0]
    %1 = f32 store b1[j0] #0 %0
kernel (parallel j1 < 8)
  stage ()
    {}
kernel (parallel j2 < 8)
  stage ()
    %0 = f32 load {}[j2]
    %1 = f32 store b3[j2] #2 %0
)",
                                              middle, last));
  overwrite_dead_operands(program);
  verify(program);
  return footprint_of(program.steps[1]).writes == std::vector<BufferId>{1};
}

TEST(InPlace, OnlyTheSameElementOfADeadTemporaryIsOverwritten) {
  const std::string store = "%1 = f32 store b2[j1] #1 %0\n";
  EXPECT_TRUE(overwrites("%0 = f32 load b1[j1]\n" + store));
  EXPECT_FALSE(overwrites("%0 = f32 load b1[j1]\n" + store, "b1"));
  EXPECT_FALSE(overwrites("%0 = f32 load b1[7 - j1]\n" + store));
  EXPECT_FALSE(overwrites("%0 = f32 load b1[j1]\n" + store + "%2 = f32 load b1[j1]"));
}

TEST(Fusion, LayerNormIsOneKernelOverAllRows) {
  const Fused fused(R"(
    %0 = f32[8, 128, 768] input 0 [98304, 768, 1]
    %1 = f32[768] input 1 [1]
    %2 = f32[8, 128] reduce add [2] %0
    %3 = f32[8, 128, 768] reindex [a0, a1] %2
    %4 = f32[8, 128, 768] sub %0 %3
    %5 = f32[8, 128, 768] mul %4 %4
    %6 = f32[8, 128] reduce add [2] %5
    %7 = f32[8, 128] sqrt %6
    %8 = f32[8, 128, 768] reindex [a0, a1] %7
    %9 = f32[8, 128, 768] divide %4 %8
    %10 = f32[8, 128, 768] reindex [a2] %1
    %11 = f32[8, 128, 768] mul %9 %10
    output %11 [98304, 768, 1])");
  EXPECT_EQ(fused.only_kernel().outer.at(0).extent(), 1024);
  EXPECT_EQ(fused.buffers_in_arena(), 0);
  EXPECT_THAT(fused.text, HasSubstr("local 0 f32[1]"));
}

TEST(Fusion, SiblingReductionsShareALoopAndALoad) {
  const Fused fused(R"(
    %0 = f32[512, 300] input 0 [300, 1]
    %1 = f32[512] reduce maximum [1] %0
    %2 = f32[512] reduce add [1] %0
    output %1 [1]
    output %2 [1])");
  EXPECT_EQ(fused.only_kernel().stages.size(), 1);
  EXPECT_EQ(accesses_of(fused.only_kernel()).size(), 3);
}

TEST(Fusion, RefusalsCarryTheirReasons) {
  const auto reason = [](const char* text) {
    return Contains(Field(&FusionRefusal::reason, HasSubstr(text)));
  };
  EXPECT_THAT(Fused(R"(
    %0 = f32[512, 512] input 0 [512, 1]
    %1 = f32[512] reduce add [1] %0
    %2 = f32[512, 512] reindex [a1] %1
    %3 = f32[512, 512] sub %0 %2
    %4 = f32[512, 512] scan add 1 %3
    output %4 [512, 1])")
                  .refusals,
              reason("too few rows"));
  EXPECT_THAT(Fused(R"(
    %0 = f32[64] input 0 [1]
    %1 = bool[64] eq %0 %0
    %2 = bool[] assert 4 "NaN" %1
    %3 = f32[64] exp %0
    update %0 %3)")
                  .refusals,
              reason("a check must pass"));
}

TEST(Lowering, ConcatIsCutAtItsBoundary) {
  const Fused fused(R"(
    %0 = f32[64, 20] input 0 [20, 1]
    %1 = f32[64, 12] input 1 [12, 1]
    %2 = f32[64, 32] concat 1 %0 %1
    %3 = f32[64, 32] exp %2
    output %3 [32, 1])");
  EXPECT_THAT(fused.text,
              testing::AllOf(HasSubstr("< 20"), HasSubstr("< 12"), Not(HasSubstr("where"))));
  EXPECT_EQ(fused.buffers_in_arena(), 0);
}

TEST(Lowering, ScatterIntoAnUpdatedInputCopiesNothing) {
  const Fused fused(R"(
    %0 = f32[1000, 64] input 0 [64, 1]
    %1 = f32[64] input 1 [1]
    %2 = f32[1000, 64] scatter set [7, a0] %0 %1
    update %0 %2)");
  EXPECT_EQ(accesses_of(fused.only_kernel()).size(), 2);
  EXPECT_EQ(fused.only_kernel().outer.at(0).extent(), 64);
}

TEST(Lowering, LifetimesRunFromTheWriterToTheLastReader) {
  const Fused fused(R"(
    %0 = f32[8, 8] input 0 [8, 1]
    %1 = f32[8, 8] matmul %0 %0
    %2 = f32[8, 8] matmul %1 %0
    %3 = f32[8, 8] matmul %2 %1
    output %3 [8, 1])");
  std::vector<std::pair<int, int>> spans;
  for (const auto [first, last] : lifetimes_of(fused.program)) spans.emplace_back(first, last);
  EXPECT_EQ(spans, (decltype(spans){{0, 1}, {2, 2}, {0, 2}, {1, 2}}));
}

TEST(Lowering, ALongChainGivesAProgramOfItsOwnSize) {
  constexpr int kLength = 10000;
  Builder b;
  Value x = b.input({DType::F32, {64, 64}}, {64, 1});
  for (int k = 0; k < kLength; ++k) x = b.pointwise(Op::Add, {b.pointwise(Op::Sin, {x}), x});
  b.output(x, {64, 1});
  EXPECT_LT(std::ranges::count(Fused(b.graph()).text, '\n'), 8 * kLength);
}

TEST(ProgramText, RandomProgramsAreValidAndComeBack) {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    const Graph graph = eliminate_dead_code(RandomGraph(seed).make());
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, to_string(graph)));
    for (const std::string& text : {Fused(graph).text, to_string(lower(graph, false))}) {
      ASSERT_EQ(to_string(parse_program(text)), text);
    }
  }
}

const std::string kProgram = R"(symbol s0 hint 8 least 1
b0 = input 0 i64[s0] [1]
b1 = output 0 f32[1, 1] [1, 1]
b2 = temporary 0 f32[s0] [1]
b3 = local 0 f32[4] [1]
assert 3 "negative"
kernel (parallel j0 < s0)
  stage (serial j1 < 4)
    %0 = f32 constant 0.5
    %1 = f32 scan add %0
    %2 = f32 store b3[j1] #0 %1
  stage (reduce j2 < 3)
    %0 = i64 load b0[j0]
    %1 = i64 index j2
    %2 = bool le %1 %0
    %3 = bool assert #0 %2
    %4 = i64 clamp 4 %0
    %5 = bool test v4 - 1
    %6 = f32 load b3[v4 - 1] if %5
    %7 = f32 reduce add b2[j0] #1 %6
call matmul
  argument b2[0] f32[1, s0] [s0, 1]
  argument b2[0] f32[s0, 1] [1, 1]
  result b1[0] f32[1, 1] [1, 1]
)";

TEST(ProgramText, EveryKindOfInstructionComesBack) {
  EXPECT_EQ(to_string(parse_program(kProgram)), kProgram);
  EXPECT_EQ(parse_program(kProgram).loop_count, 3);
}

TEST(ProgramText, ViolationsAreNamed) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"index j2", "index j1", "line 14: j1 is not in scope"},
      {"test v4", "test v1", "line 18: v1 is not in scope"},
      {"le %1 %0", "le %1 %4", "line 7: `bool le %1 %4`: %4 is no earlier value"},
      {"bool le", "i64 le", "wrong result dtype"},
      {"if %5", "if %4", "a predicate is bool"},
      {"load b0", "load b9", "there is no buffer b9"},
      {"load b0", "load b2", "b2 holds f32"},
      {"load b3", "load b2", "b2 is read before it is written"},
      {"assert #0", "assert #1", "there is no fault #1"},
      {"b2[j0]", "b2[j2]", "depends on a reduce loop"},
      {"parallel j0", "serial j0", "outer loops are parallel"},
      {"call matmul", "kernel ()\nstage ()\n%0 = f32 load b3[0]\ncall matmul",
       "local to another kernel"},
      {"argument b2", "argument b3", "line 21: b3 is local"},
      {"f32[1, s0] [s0, 1]", "f32[2, s0] [s0, 1]", "wrong result shape"},
      {"assert 3", "b4 = output 1 u8[] []\nassert 3", "line 6: the output b4 is never written"},
  };
  for (const auto& damage : cases) {
    EXPECT_THAT([&] { parse_program(replaced(kProgram, damage[0], damage[1])); },
                fails_with(ErrorKind::InvalidArgument, damage[2]));
  }
}

TEST(ProgramText, DamagedTextIsRefusedOrValid) { check_damaged_copies(kProgram, parse_program); }

}  // namespace
}  // namespace braze::lowering
