#include "graph/ir/builder.h"

#include "graph/ir/printer.h"
#include "graph/passes/passes.h"
#include "tests/core/text_checks.h"

namespace braze::graph {
namespace {

TEST(Convert, RoundsToTheNearestEvenValue) {
  EXPECT_EQ(convert(2049.0, DType::F16), Scalar(2048.0));
  EXPECT_EQ(convert(2051.0, DType::F16), Scalar(2052.0));
  EXPECT_EQ(convert(65519.0, DType::F16), Scalar(65504.0));
  EXPECT_EQ(convert(65520.0, DType::F16), highest(DType::F16));
  EXPECT_EQ(convert(0x1p-25, DType::F16), Scalar(0.0));
  EXPECT_EQ(convert(0x1.8p-25, DType::F16), Scalar(0x1p-24));
  EXPECT_EQ(convert(257L, DType::BF16), Scalar(256.0));
  EXPECT_EQ(convert(16777217L, DType::F32), Scalar(16777216.0));
}

TEST(Convert, TruncatesAndWrapsIntegers) {
  EXPECT_EQ(convert(-2.9, DType::I32), Scalar(-2L));
  EXPECT_EQ(convert(200L, DType::I8), Scalar(-56L));
  EXPECT_EQ(convert(-1L, DType::U16), Scalar(65535L));
  EXPECT_EQ(convert(0.25, DType::Bool), Scalar(1L));
  EXPECT_EQ(convert(std::nan(""), DType::Bool), Scalar(1L));
  EXPECT_EQ(lowest(DType::I16), Scalar(-32768L));
  EXPECT_EQ(highest(DType::U32), Scalar(4294967295L));
}

class Building : public testing::Test {
 protected:
  Value input(DType dtype, const Shape& shape) {
    return b.input({dtype, shape}, row_major_strides(shape));
  }
  static std::string text(Value value) { return to_string(value.node()); }

  Builder b;
  Value x = input(DType::F32, {4, 6});
};

TEST_F(Building, FoldsConstantsInTheirOwnDtype) {
  const Value byte = b.literal(200L, DType::U8);
  EXPECT_EQ(text(b.pointwise(Op::Add, {byte, byte})), "u8[] literal 144");
  const Value large = b.literal(0x1p24, DType::F32);
  EXPECT_EQ(b.pointwise(Op::Add, {large, b.literal(1.0, DType::F32)}).id, large.id);
}

TEST_F(Building, DropsOnlyOperandsThatChangeNoBit) {
  EXPECT_EQ(b.pointwise(Op::Mul, {x, b.literal(1.0, DType::F32)}).id, x.id);
  EXPECT_NE(b.pointwise(Op::Add, {x, b.literal(0.0, DType::F32)}).id, x.id);
  EXPECT_NE(b.literal(0.0, DType::F32).id, b.literal(-0.0, DType::F32).id);
}

TEST_F(Building, PicksTheOneTermOfASumThatIsNotZero) {
  const Value chosen = input(DType::I64, {4, 1});
  const auto sum_of = [&](Value term, double other) {
    const Value is_chosen = b.pointwise(Op::Eq, {b.index(Expr::axis(1, 6), {4, 6}), chosen});
    return b.reduce(Op::Add,
                    b.pointwise(Op::Where, {is_chosen, term, b.literal(other, DType::F32)}), {1});
  };
  const Value per_row = input(DType::F32, {4, 1});
  EXPECT_EQ(sum_of(per_row, 0).node().as<node::Reduce>(), nullptr);
  EXPECT_NE(sum_of(per_row, 1).node().as<node::Reduce>(), nullptr);
  EXPECT_NE(sum_of(x, 0).node().as<node::Reduce>(), nullptr);
}

TEST_F(Building, ComposesViews) {
  const std::array swap{1, 0};
  EXPECT_EQ(b.permute(b.permute(x, swap), swap).id, x.id);
  EXPECT_EQ(b.reshape(b.reshape(x, {2, 12}), {4, 6}).id, x.id);
  EXPECT_EQ(text(b.slice(b.slice(x, 1, 1, 5), 1, 1, 2, 2)), "f32[4, 2] reindex [a0, 2*a1 + 2] %0");
}

TEST_F(Building, ReducingNothingGivesTheIdentity) {
  EXPECT_EQ(text(b.reduce(Op::Maximum, b.slice(x, 1, 0, 0), {1})), "f32[4] literal -inf");
}

TEST_F(Building, SharesEqualNodes) {
  EXPECT_EQ(b.pointwise(Op::Exp, {x}).id, b.pointwise(Op::Exp, {x}).id);
  EXPECT_NE(input(DType::F32, {4, 6}).id, x.id);
}

TEST_F(Building, KeepsGathersApartThatClampDifferently) {
  const Value index = input(DType::I64, {3});
  const auto gather = [&](int extent) {
    return b.reindex(x, {3}, {{0, index_operand(0, extent)}}, {index});
  };
  EXPECT_NE(gather(6).id, gather(2).id);
}

TEST_F(Building, DeadCodeGoesButInputsAndChecksStay) {
  b.pointwise(Op::Exp, {x});
  input(DType::I8, {});
  b.require(b.pointwise(Op::Eq, {x, x}), ErrorKind::Runtime, "NaN");
  b.update(x, x);
  EXPECT_EQ(to_string(eliminate_dead_code(std::move(b).finish())), R"(%0 = f32[4, 6] input 0 [6, 1]
%1 = i8[] input 1 []
%2 = bool[4, 6] eq %0 %0
%3 = bool[] assert 4 "NaN" %2
)");
}

TEST_F(Building, RefusesNodesThatDoNotFit) {
  const Value whole = input(DType::I32, {4, 6});
  const auto says = [](const char* problem) { return fails_with(ErrorKind::Internal, problem); };
  EXPECT_THAT([&] { b.pointwise(Op::Add, {x, whole}); }, says("operand dtypes differ"));
  EXPECT_THAT([&] { b.pointwise(Op::Exp, {whole}); }, says("does not take this dtype"));
  EXPECT_THAT([&] { b.reduce(Op::Sub, x, {0}); }, says("cannot combine"));
  EXPECT_THAT([&] { b.scan(Op::Add, x, 2); }, says("axis is out of range"));
  EXPECT_THAT([&] { b.broadcast(x, {4, 5}); }, says("cannot broadcast"));
  EXPECT_THAT([&] { b.index(Expr::axis(0, 3), {4}); }, says("wrong extent"));
}

}  // namespace
}  // namespace braze::graph
