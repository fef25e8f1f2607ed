#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "braze/braze.h"
#include "runtime/tensor.h"
#include "tests/core/scratch.h"

namespace braze::api {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Floats = std::vector<float>;

Tensor counting(std::vector<std::int64_t> shape) {
  Tensor tensor = Tensor::empty(DType::F32, std::move(shape));
  std::iota(tensor.elements<float>().begin(), tensor.elements<float>().end(), 0.0F);
  return tensor;
}

Tensor strided(const Tensor& base, const Layout& layout, int offset = 0) {
  return {view_of(layout, static_cast<float*>(base.data()) + offset),
          std::make_shared<Tensor>(base)};
}

Floats floats(const Tensor& tensor) {
  return {tensor.elements<float>().begin(), tensor.elements<float>().end()};
}

class Functions : public testing::Test {
 protected:
  ScratchFolder scratch;
  ScopedVariable cache_dir{"BRAZE_CACHE_DIR", scratch.path().c_str()};
};

TEST_F(Functions, SpecializeAndThenGoDynamic) {
  const auto sums = compile([](Traced x) { return x.sum({1}) + x.size(0); });
  EXPECT_THAT(floats(sums(counting({2, 2}))), ElementsAre(3, 7));
  EXPECT_THAT(floats(sums(counting({3, 2}))), ElementsAre(4, 8, 12));
  EXPECT_THAT(floats(sums(counting({4, 2}))), ElementsAre(5, 9, 13, 17));
  EXPECT_EQ(sums.compilations(), 2);
  EXPECT_THAT(floats(sums(counting({1, 2}))), ElementsAre(2));
  EXPECT_THAT(floats(sums(counting({0, 2}))), ElementsAre());
  EXPECT_THAT(sums(Tensor::of<std::int64_t>({5, 6}, {1, 2})).elements<std::int64_t>()[0], 12);
  EXPECT_EQ(sums.compilations(), 5);
}

TEST_F(Functions, GuardEachBranchOnASize) {
  const auto branch = compile([](Traced x) { return x.size(0) % 2 == 0 ? x.sum() : -x.sum(); });
  for (const int size : {2, 4, 5, 6, 7, 8}) {
    const int sum = size * (size - 1) / 2;
    EXPECT_THAT(floats(branch(counting({size}))), ElementsAre(size % 2 == 0 ? sum : -sum));
  }
  EXPECT_EQ(branch.compilations(), 3);
}

TEST_F(Functions, SizesThatWereEqualMayPart) {
  const auto outer = compile([](Traced a, Traced b) { return (a.unsqueeze(1) * b).sum(); });
  for (const auto& [m, n] : {std::pair{2, 2}, {3, 3}, {4, 3}, {3, 5}}) {
    EXPECT_THAT(floats(outer(counting({m}), counting({n}))),
                ElementsAre(m * (m - 1) * n * (n - 1) / 4));
  }
  EXPECT_EQ(outer.compilations(), 3);
}

TEST_F(Functions, ADerivedSizeOfOneBroadcasts) {
  const auto add = compile([](Traced x, Traced y) { return x.slice(0, 2) + y; });
  EXPECT_THAT(floats(add(counting({4}), counting({2}))), ElementsAre(2, 4));
  EXPECT_THAT(floats(add(counting({6}), counting({4}))), ElementsAre(2, 4, 6, 8));
  EXPECT_THAT(floats(add(counting({3}), counting({4}))), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT([&] { add(counting({7}), counting({4})); },
              ThrowsMessage<Error>(HasSubstr("the shapes [5] and [4] do not broadcast")));
}

TEST_F(Functions, TakeAnyStrides) {
  const auto copy = compile([](Traced x) { return x; });
  const Tensor base = counting({20});
  EXPECT_THAT(floats(copy(strided(base, {DType::F32, {2, 2}, {1, 2}}))), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(floats(copy(strided(base, {DType::F32, {2, 2}, {0, 3}}))), ElementsAre(0, 3, 0, 3));
  EXPECT_THAT(floats(copy(strided(base, {DType::F32, {2, 2}, {-2, 1}}, 2))),
              ElementsAre(2, 3, 0, 1));
  const int before = copy.compilations();
  for (const int row : {5, 7, 9}) {
    EXPECT_THAT(floats(copy(strided(base, {DType::F32, {2, 2}, {row, 1}}))),
                ElementsAre(0, 1, row, row + 1));
  }
  EXPECT_EQ(copy.compilations(), before + 1);
}

TEST_F(Functions, ReadWeightsOnEachCallUnlessFrozen) {
  const Tensor weight = Tensor::of<float>({2}, {1});
  const auto body = [&](Traced x) { return x * sqrt(Traced(weight) * weight); };
  const auto live = compile(body);
  const auto frozen = compile(body, {{"freeze", "true"}});
  const Tensor x = counting({2});
  EXPECT_EQ(floats(live(x)), floats(frozen(x)));
  weight.elements<float>()[0] = 3;
  EXPECT_THAT(floats(live(x)), ElementsAre(0, 3));
  EXPECT_THAT(floats(frozen(x)), ElementsAre(0, 2));
}

TEST_F(Functions, NestAndReturnTuples) {
  const auto twice = compile([](auto x) { return 2 * x; });
  const auto both = compile([&](Traced x) { return std::tuple(twice(x), twice(twice(x))); });
  const std::vector<Tensor> results = both(counting({2}));
  EXPECT_THAT(floats(results.at(0)), ElementsAre(0, 2));
  EXPECT_THAT(floats(results.at(1)), ElementsAre(0, 4));
  EXPECT_EQ(twice.compilations(), 0);
}

TEST_F(Functions, CrossAsDlpack) {
  Floats numbers{1, 2, 3};
  std::int64_t size = 2;
  const DLTensor raw{numbers.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 4};
  DLManagedTensorVersioned* managed = compile([](Traced x) { return -x; })(raw).to_dlpack();
  EXPECT_THAT(floats(Tensor::from_dlpack(managed)), ElementsAre(-2, -3));
}

TEST_F(Functions, ServeManyThreads) {
  const auto total = compile([](Traced x) { return x.sum(); });
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int size = 2 + thread; size < 40; ++size)
        EXPECT_THAT(floats(total(counting({size}))), ElementsAre(size * (size - 1) / 2));
    });
  }
  threads.clear();
  EXPECT_EQ(total.compilations(), 2);
}

TEST_F(Functions, NameWhatIsWrong) {
  const auto expect_error = [](Traced (*body)(Traced), const char* message) {
    EXPECT_THAT([&] { compile(body)(counting({2, 3})); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_error([](Traced x) { return matmul(x, x); }, "matmul of f32[2, 3], f32[2, 3]");
  expect_error([](Traced x) { return x.reshape({4, -1}); }, "cannot become");
  expect_error([](Traced x) { return x.sum({2}); }, "has no axis 2");
  expect_error([](Traced x) { return x.permute({0, 0}); }, "each of 2 axes once");
  expect_error([](Traced x) { return x.select(0, 2); }, "no position 2");
  expect_error([](Traced x) { return x.expand({2, 1}); }, "cannot become");
  expect_error([](Traced x) { return x & -x; }, "does not take f32");
  expect_error([](Traced x) { return conv(x, x); }, "conv of");
  expect_error([](Traced x) { return attention(x, x, x); }, "attention of");
  expect_error([](Traced x) { return embedding(x.to(DType::I64), x); }, "index out of range");
  expect_error([](Traced x) { return 1 % x.to(DType::I32); }, "ZeroDivisionError");
  EXPECT_THAT([] { compile([](Traced x) { return x; }, {{"freze", "1"}}); },
              ThrowsMessage<Error>(HasSubstr("the nearest is freeze")));
}

TEST_F(Functions, RefuseATracedThatOutlivesItsTrace) {
  std::optional<Traced> kept;
  const auto leak = compile([&](Traced x) { return kept ? *kept + x : kept.emplace(x); });
  leak(counting({2}));
  EXPECT_THAT([&] { return kept->rank(); }, ThrowsMessage<Error>(HasSubstr("only while")));
  EXPECT_THAT([&] { leak(counting({3})); }, ThrowsMessage<Error>(HasSubstr("another trace")));
}

}  // namespace
}  // namespace braze::api
