#include "graph/ir/pattern.h"

#include <gmock/gmock.h>

#include "graph/ir/printer.h"
#include "graph/passes/rewriting.h"
#include "graph/text/parser.h"

namespace braze::graph::pattern {
namespace {

using testing::HasSubstr;
using testing::Not;

const Graph kGraph = parse_graph(R"(
  %0 = f32[4] input 0 [1]
  %1 = f32[4] input 1 [1]
  %2 = f32[4] mul %0 %0
  %3 = f32[4] literal 2.0
  %4 = f32[4] mul %3 %1
  %5 = f32[4] add %2 %4
  output %5 [1]
  output %4 [1])");

TEST(Pattern, AVariableThatIsBoundMatchesOnlyItsNode) {
  NodeId x = kUnbound;
  const Pattern square = op(Op::Mul, {bind(x), bind(x)});
  Matcher matcher(kGraph);
  EXPECT_FALSE(matcher.match(4, square));
  EXPECT_EQ(x, kUnbound);
  EXPECT_TRUE(matcher.match(2, square));
  EXPECT_EQ(x, 0);
}

TEST(Pattern, AnAlternativeThatFailsLeavesNothingBound) {
  NodeId x = kUnbound;
  EXPECT_TRUE(Matcher(kGraph).match(4, commuted(Op::Mul, bind(x), literal(2))));
  EXPECT_EQ(x, 1);
}

TEST(Pattern, OutputsCountAsUses) {
  Matcher matcher(kGraph);
  EXPECT_TRUE(matcher.match(5, op(Op::Add, {used(1, any()), used(2, any())})));
  EXPECT_FALSE(matcher.match(4, used(1, any())));
}

TEST(Rewrite, ReplacesWhatMatchesAndDropsWhatThatLeavesUnused) {
  const Graph doubled = rewrite(kGraph, op(Op::Mul, {literal(2)}), [](const Site& site) {
    return site.builder.pointwise(Op::Add, {site.input(1), site.input(1)});
  });
  EXPECT_THAT(to_string(doubled),
              AllOf(HasSubstr("add %1 %1"), HasSubstr("mul %0 %0"), Not(HasSubstr("literal"))));
}

TEST(Rewrite, BindsTheVariablesOfTheRootForEachNode) {
  const Graph graph = parse_graph(R"(
    %0 = f32[4] input 0 [1]
    %1 = f32[4] input 1 [1]
    %2 = f32[4] neg %0
    %3 = f32[4] neg %2
    %4 = f32[4] neg %1
    %5 = f32[4] neg %4
    %6 = f32[4] sub %3 %5
    output %6 [1])");
  NodeId x = kUnbound;
  const Graph plain = rewrite(graph, op(Op::Neg, {op(Op::Neg, {bind(x)})}),
                              [&](const Site& site) { return site.copies[x]; });
  EXPECT_THAT(to_string(plain), AllOf(HasSubstr("sub %0 %1"), Not(HasSubstr("neg"))));
}

}  // namespace
}  // namespace braze::graph::pattern
