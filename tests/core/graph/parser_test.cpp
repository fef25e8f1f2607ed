#include "graph/text/parser.h"

#include "graph/ir/printer.h"
#include "tests/core/random_graph.h"
#include "tests/core/text_checks.h"

namespace braze::graph {
namespace {

const std::string kEveryKind = R"(symbol s0 hint 8 least 2
symbol s1 hint -3
%0 = f32[s0, 4] input 0 [4, 1]
%1 = i64[s0, 4] index -a0 + 2*div(a1 + 1, 3) + min(s0, s1) - 9223372036854775808
%2 = f32[s0, 4] reindex (v0 < s0) [v0, a1 - 1] if [a1 - 1] else -inf %0 %1
%3 = f32[s0, 4] literal -0.0
%4 = bool[s0, 4] lt %2 %3
%5 = bool[] assert 3 "\"é\" \\ \n \u200b \x7f %1" %4
%6 = f32[2*s0, 4] concat 0 %0 %2
%7 = f32[4] reduce maximum [0] %6
%8 = f32[4] scan add 0 %7
%9 = f32[s0, 4] scatter add [1, a0] %0 %8
%10 = i64[2] arg_sort 0 true %8
%11 = f32[1, 1, 4, 4] literal 0.25
%12 = f32[1, 1, 4, 4] input 1 [16, 16, 4, 1] frozen
%13 = f32[1, 1, 4, 4] matmul %11 %12
%14 = f32[1, 1, 1, 1] conv [1, 1] [0, 0] [1, 1] [0, 0] 1 false %13 %12
%15 = f32[1, 1, 4, 4] attention 0.5 mask {
  %0 = i64[1, 1, 4, 4] index a3
  %1 = i64[1, 1, 4, 4] index a2
  %2 = bool[1, 1, 4, 4] le %0 %1
  output %2 [16, 16, 4, 1]
} %12 %12 %13
%16 = bool[] host_call 0 "aten.nonzero" [1] [1] %8
%17 = i64[s1] host_result 0 [1] %16
%18 = bool[1, 1, 4, 4] lt %12 %13
%19 = f32[1, 1, 4, 4] attention 0.5 plain score_mod {
  %0 = f32[1, 1, 4, 4] input 0 [16, 16, 4, 1]
  %1 = bool[1, 1, 4, 4] input 1 [16, 16, 4, 1]
  %2 = f32[1, 1, 4, 4] literal -inf
  %3 = f32[1, 1, 4, 4] where %1 %0 %2
  output %3 [16, 16, 4, 1]
} %12 %12 %13 %18
%20 = i32[1, 1, 4, 1] literal 7
%21 = f32[1, 1, 4, 3] literal 1.0
%22 = f32[1, 1, 4, 4] attention_gradient 0.5 dropout 0.25 %12 %12 %13 %15 %21 %20
%23 = f32[1, 1, 4, 4] side_result 2 %22
%24 = bool[] loop while {
  %0 = f32[4] input 0 [1]
  %1 = bool[] literal 0
  output %1 []
} do {
  %0 = f32[4] input 0 [1]
  %1 = bool[] literal 1
  %2 = bool[] cond then {
    %0 = f32[4] input 0 [1]
    output %0 [1]
  } else {
    %0 = f32[4] input 0 [1]
    %1 = f32[4] neg %0
    output %1 [1]
  } %1 %0
  %3 = f32[4] side_result 1 %2
  output %3 [1]
} %8
%25 = f32[4] side_result 1 %24
output %17 [1]
update %0 %9
)";

TEST(GraphText, EveryKindOfNodeComesBack) {
  const Graph graph = parse_graph(kEveryKind);
  EXPECT_EQ(to_string(graph), kEveryKind);
  EXPECT_EQ(graph.inputs, (std::vector{0, 12}));
  EXPECT_TRUE(provably_le(2, graph[0].type.shape[0]));
  EXPECT_FALSE(provably_le(0, graph[17].type.shape[0]));
}

TEST(GraphText, RandomGraphsComeBack) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const Graph graph = RandomGraph(seed).make();
    const Graph parsed = parse_graph(to_string(graph));
    ASSERT_EQ(to_string(parsed), to_string(graph));
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      if (const auto* reindex = graph[id].as<node::Reindex>()) {
        ASSERT_EQ(parsed[id].as<node::Reindex>()->map, reindex->map);
      }
    }
  }
}

TEST(GraphText, SurvivesOtherEditors) {
  for (const std::string ending : {"\r\n", "\r", " \t\n\n  "}) {
    std::string text = "\xEF\xBB\xBF";
    for (const char c : kEveryKind) text += c == '\n' ? ending : std::string{c};
    EXPECT_EQ(to_string(parse_graph(text)), to_string(parse_graph(kEveryKind)));
  }
}

TEST(GraphText, ErrorsNameTheLineAndTheCause) {
  std::string deep;
  for (int k = 0; k < 100000; ++k) deep += "min(";
  const std::vector<std::array<std::string, 3>> cases = {
      {"f32[s0, 4] input", "f33[s0, 4] input", "line 3: expected a dtype"},
      {"f32[s0, 4] input", "f32[s2, 4] input", "line 3: s2 is not in scope"},
      {"f32[s0, 4] input", "f32[s0, -4] input", "an extent is negative"},
      {"input 1", "input 2", "line 15: input 1 comes next"},
      {"%3 =", "%4 =", "line 6: %3 comes next"},
      {"lt %2 %3", "lt %2 %9", "line 7: node %4 uses %9"},
      {"concat 0 %0 %2", "concat 0 %0 %5", "line 9: %5 is no value"},
      {"f32[4] reduce", "f32[5] reduce", "wrong result shape"},
      {"scatter add", "scatter exp", "cannot combine"},
      {"a1 + 1, 3", "a1 + 1, 0", "line 4: a divisor must be positive"},
      {"808", "809", "line 4: expected an integer of at most 64 bits"},
      {"min(", deep, "line 4: an expression is more than 64 levels deep"},
      {"nonzero\"", "nonzero", "line 24: expected a closing quote"},
      {"output %17 [1]", "output %17 []", "line 57: output %17 needs one stride"},
      {"f32[4] neg %0", "f64[4] cast %0", "the branches give different types"},
      {"} %1 %0", "} %1", "a subgraph takes other inputs"},
      {"f32[4] neg %0", "f32[4] neg %7", "does not come before it"},
      {"} do {", "}", "expected `do`"},
      {"symbol", "\xFF\xFE", "line 1: the text is not UTF-8"},
  };
  for (const auto& damage : cases) {
    EXPECT_THAT([&] { parse_graph(replaced(kEveryKind, damage[0], damage[1])); },
                fails_with(ErrorKind::InvalidArgument, damage[2]));
  }
}

TEST(GraphText, DamagedTextIsRefusedOrValid) { check_damaged_copies(kEveryKind, parse_graph); }

}  // namespace
}  // namespace braze::graph
