#include "graph/expr/expr.h"

#include "tests/core/reference.h"
#include "tests/core/text_checks.h"

namespace braze::graph {
namespace {

using reference::Ints;
using reference::Point;
using reference::value_of;

/// An expression, with its value at each point as plain arithmetic gives it.
struct Sample {
  Expr expr;
  Ints values;
};

/// Two symbols, three axes whose extents may use them, and points within those ranges.
class World {
 public:
  explicit World(unsigned seed) : random_(seed) {
    const Ints least{below(3), below(3)};
    symbols = {Expr::symbol(0, least[0]), Expr::symbol(1, least[1])};
    const Shape extents{2,
                        3,
                        4,
                        6,
                        12,
                        symbols[0],
                        symbols[1],
                        symbols[0] + 1,
                        symbols[0] * 4,
                        symbols[0] * symbols[1],
                        ceil_div(symbols[1], 2),
                        min(symbols[0], 3)};
    for (int k = 0; k < 3; ++k) shape.push_back(extents[random_() % extents.size()]);
    while (points.size() < 24) {
      Point point{Ints{least[0] + (below(2) * below(7)), least[1] + (below(2) * below(7))}};
      for (const std::int64_t size : reference::values_of(shape, point)) {
        if (size > 0) point[1].push_back(below(2) == 0 ? below(2) * (size - 1) : below(size));
      }
      if (point[1].size() == shape.size()) points.push_back(point);
    }
  }

  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }

  [[nodiscard]] Sample given(const Expr& expr) const {
    Sample sample{expr, {}};
    for (const Point& point : points) sample.values.push_back(value_of(expr, point));
    return sample;
  }

  Sample divisor() {
    const Shape options{
        2, 3, 4, 6, 12, symbols[0] + 1, shape[1], shape[2], shape[1] * shape[2], shape[2] * 2};
    return given(options[random_() % options.size()]);
  }

  Sample any(int depth) {
    if (depth == 0) {
      const std::int64_t kind = below(6);
      return given(kind < 3 ? axes_of(shape)[kind]
                            : (kind == 3 ? symbols[below(2)] : below(12) - 4));
    }
    const Sample a = any(depth - 1);
    const std::int64_t op = below(9);
    const Sample b = op < 4 ? divisor() : any(static_cast<int>(below(depth)));
    switch (op) {
      case 0:
        return zip(floor_div(a.expr, b.expr), a, b, reference::floor_quotient);
      case 1:
        return zip(mod(a.expr, b.expr), a, b, [](auto x, auto y) { return ((x % y) + y) % y; });
      case 2:
      case 3:
        return zip(a.expr * b.expr, a, b, std::multiplies());
      case 4:
        return zip(min(a.expr, b.expr), a, b, std::ranges::min);
      case 5:
        return zip(max(a.expr, b.expr), a, b, std::ranges::max);
      case 6:
        return zip(a.expr - b.expr, a, b, std::minus());
      default:
        return zip(a.expr + b.expr, a, b, std::plus());
    }
  }

  std::vector<Expr> symbols;
  Shape shape;
  std::vector<Point> points;

 private:
  template <class Combine>
  static Sample zip(const Expr& expr, const Sample& a, const Sample& b, const Combine& combine) {
    Sample result{expr, a.values};
    std::ranges::transform(a.values, b.values, result.values.begin(), combine);
    return result;
  }

  std::mt19937 random_;
};

void for_each_world(const std::function<void(World&)>& check, unsigned count = 1500) {
  for (unsigned seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    World world(seed);
    SCOPED_TRACE(fmt::format("seed {}, shape {}", seed, to_string(world.shape)));
    check(world);
  }
}

void check_simplification(World& world) {
  const Sample sample = world.any(4);
  EXPECT_EQ(world.given(sample.expr).values, sample.values) << to_string(sample.expr);
}

TEST(Expr, SimplifyingKeepsEveryValue) { for_each_world(check_simplification, 4000); }
TEST(SlowExpr, SimplifyingKeepsEveryValue) { for_each_world(check_simplification, 100000); }

TEST(Expr, ProvedInequalitiesHold) {
  int proved = 0;
  for_each_world([&](World& world) {
    const Sample a = world.any(3);
    const Sample b = world.any(2);
    // The nearest claim that a point refutes is the hardest one to turn down.
    std::int64_t gap = INT64_MAX;
    for (std::size_t k = 0; k < a.values.size(); ++k)
      gap = std::min(gap, b.values[k] - a.values[k]);
    EXPECT_FALSE(provably_le(a.expr + gap + 1, b.expr)) << to_string(b.expr - a.expr);
    proved += provably_le(a.expr + gap, b.expr) ? 1 : 0;
  });
  EXPECT_GT(proved, 100);
}

TEST(Expr, SubstitutionEqualsEvaluationAtTheNewPoint) {
  for_each_world([](World& world) {
    const Expr expr = world.any(3).expr;
    const Expr value = mod(world.any(2).expr, world.shape[0]);
    const Expr result = expr.substitute(axes_of(world.shape)[0], value);
    for (Point point : world.points) {
      const std::int64_t found = value_of(result, point);
      point[1][0] = value_of(value, point);
      ASSERT_EQ(found, value_of(expr, point)) << to_string(expr) << " at " << to_string(value);
    }
  });
}

TEST(Expr, UnflattenInvertsTheRowMajorOffset) {
  for_each_world(
      [](World& world) {
        const Expr flat = linear_offset(axes_of(world.shape), row_major_strides(world.shape));
        const Shape other{world.shape[2], 1, world.shape[0], world.shape[1]};
        const std::vector<Expr> coordinates = unflatten(flat, other);
        EXPECT_EQ(linear_offset(coordinates, row_major_strides(other)), flat);
        for (const Point& point : world.points) {
          std::int64_t rest = value_of(flat, point);
          for (std::size_t k = other.size(); k-- > 0; rest /= value_of(other[k], point)) {
            ASSERT_EQ(value_of(coordinates[k], point), rest % value_of(other[k], point));
          }
        }
      },
      500);
}

TEST(Expr, ExactQuotientsAndStridesAreRight) {
  int strides = 0;
  for_each_world([&](World& world) {
    const Expr a = world.any(3).expr;
    const Expr b = world.divisor().expr;
    if (const auto quotient = exact_div(a, b)) EXPECT_EQ(*quotient * b, a);
    if (b.constant_term() == 0 || b.is_constant()) EXPECT_EQ(exact_div(a * b, b), a);
    const auto stride = a.stride_along(axes_of(world.shape)[0]);
    if (!stride) return;
    strides += *stride != 0 ? 1 : 0;
    for (const Point& point : world.points) {
      Point start = point;
      start[1][0] = 0;
      ASSERT_EQ(value_of(a, point), value_of(a, start) + (point[1][0] * value_of(*stride, start)));
    }
  });
  EXPECT_GT(strides, 50);
}

TEST(Expr, ReshapingBackLeavesNoDivision) {
  const Shape shape{Expr::symbol(0), Expr::symbol(1), 64};
  const Expr flat = linear_offset(axes_of(shape), row_major_strides(shape));
  EXPECT_EQ(to_string(unflatten(flat, shape)), "[a0, a1, a2]");
}

TEST(Expr, ASymbolWithoutABoundMayBeNegative) {
  EXPECT_FALSE(provably_le(0, Expr::symbol(0, std::nullopt)));
  EXPECT_TRUE(provably_le(2, Expr::symbol(0, 2)));
}

TEST(Expr, OverflowIsRefused) {
  EXPECT_THAT([] { return Expr::symbol(0) * INT64_MAX * 2; },
              fails_with(ErrorKind::Unsupported, "64 bits"));
}

}  // namespace
}  // namespace braze::graph
