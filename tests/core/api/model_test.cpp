#include "braze/model.h"

#include <gmock/gmock.h>

#include "api/compiler/stats.h"
#include "api/models/exporting.h"
#include "graph/ir/builder.h"
#include "tests/core/gpu_double/gpu_double.h"
#include "tests/core/scratch.h"

namespace braze::api {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Models : public testing::Test {
 protected:
  Models() { gpu_double() = {}; }

  /// y = x * weight, for any number of rows.
  void write(const Settings& settings) const {
    Builder builder;
    const Value x = builder.input({DType::F32, {builder.symbol(3, 1), 2}}, {2, 1});
    const Value weight = builder.input({DType::F32, {2}}, {1}, true);
    builder.output(builder.pointwise(Op::Mul, {x, weight}), {2, 1});
    ClosedGraph closed{std::move(builder).finish(), {"x"}, {Tensor::of<float>({2, 3}, {2})}, {}};
    export_model({{std::move(closed)}, {"y"}, ""}, parse_export_options(settings), path);
  }

  ScratchFolder scratch;
  std::filesystem::path path = scratch.path() / "model";
  ScopedVariable no_cache{"BRAZE_CACHE", "false"};
  Tensor x = Tensor::of<float>({1, 2, 3, 4}, {2, 2});
};

TEST_F(Models, RunWithoutCompiling) {
  write({});
  const std::int64_t compiled = stats().kernels_compiled;
  const Model model = load(path);
  const Tensor y = model(x).at(0);
  EXPECT_THAT(std::vector(y.elements<float>().begin(), y.elements<float>().end()),
              ElementsAre(2, 6, 6, 12));
  EXPECT_EQ(stats().kernels_compiled, compiled);
  EXPECT_THAT(model.inputs().at(0).shape, ElementsAre(Port::kDynamic, 2));
  EXPECT_EQ(model.outputs().at(0).name, "y");
  EXPECT_THAT([&] { model(x, x); }, ThrowsMessage<Error>(HasSubstr("but 2 came")));
}

TEST_F(Models, ComeFromOnnxWithSizesThatDependOnData) {
  // Its outputs are the positive elements and their sum.
  const Model model = load("tests/fuzz/seeds/onnx_model/nonzero");
  EXPECT_THAT(model.inputs().at(0).shape, ElementsAre(Port::kDynamic));
  for (const auto& [given, count, total] : {std::tuple(std::vector<float>{1, -2, 4}, 2, 5),
                                            {{-1, -2, -3}, 0, 0},
                                            {{3, 2, 1, 0}, 3, 6}}) {
    const std::vector<Tensor> results = model(Tensor::of(given, {std::ssize(given)}));
    EXPECT_THAT(results.at(0).shape(), ElementsAre(1, count));
    EXPECT_EQ(results.at(1).elements<float>()[0], total);
  }
}

TEST_F(Models, FromOnnxRunTheirLoops) {
  // Step i adds x and i to a state that starts as x, until its largest element reaches 12.
  const Model model = load("tests/fuzz/seeds/onnx_model/loop");
  const Tensor peaks =
      model(Tensor::of<float>({1, 2}, {2}), Tensor::of<std::int64_t>({9}, {})).at(1);
  EXPECT_THAT(std::vector(peaks.elements<float>().begin(), peaks.elements<float>().end()),
              ElementsAre(4, 7, 11, 16));
}

TEST_F(Models, OnAGpuUseItsStoredCodeAndMemory) {
  for (const auto& [targets, memory, other] :
       {std::tuple("hip:gfx1100, hip:gfx942", kDLROCM, "gfx90a"),
        std::tuple("cuda:sm_80, cuda:sm90", kDLCUDA, "sm_86")}) {
    gpu_double() = {};
    write({{"target", targets}});
    const std::int64_t compiled = stats().kernels_compiled;
    {
      const Model model = load(path);
      EXPECT_EQ(stats().kernels_compiled, compiled);
      EXPECT_EQ(model(x).at(0).view().device.device_type, kDLCPU);
      DLTensor on_gpu = x.view();
      on_gpu.device = {memory, 0};
      EXPECT_EQ(model(on_gpu).at(0).view().device.device_type, memory);
    }
    const std::vector<std::string>& calls = gpu_double().calls;
    EXPECT_EQ(gpu_double().launches.size(), 2);
    EXPECT_THAT(calls, Contains("allocate").Times(4));
    EXPECT_THAT(calls, Contains("free").Times(4));

    gpu_double().architecture = other;
    load(path);
    EXPECT_GT(stats().kernels_compiled, compiled);
  }
}

}  // namespace
}  // namespace braze::api
