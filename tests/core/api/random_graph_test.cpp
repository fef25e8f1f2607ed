// Compiled graphs against the reference interpreter.
#include "tests/core/random_graph.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "api/compiler/compile.h"
#include "graph/ir/printer.h"
#include "runtime/executable.h"
#include "tests/core/reference.h"

namespace braze::api {
namespace {

using reference::Array;
using reference::Ints;

/// A tensor that starts right after, or ends right before, a page that faults when it is touched.
class GuardedTensor {
 public:
  GuardedTensor(Layout layout, bool at_end)
      : layout_(std::move(layout)),
        bytes_(layout_.byte_span()),
        usable_((bytes_ + page_ - 1) / page_ * page_),
        mapping_(static_cast<char*>(
            mmap(nullptr, usable_ + (2 * page_), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        data_(mapping_ + page_ + (at_end ? usable_ - bytes_ : 0)) {
    ensure(mprotect(mapping_ + page_, usable_, PROT_READ | PROT_WRITE) == 0, "cannot map a tensor");
    std::fill_n(mapping_ + page_, usable_, kUnwritten);
  }
  ~GuardedTensor() { munmap(mapping_, usable_ + (2 * page_)); }
  GuardedTensor(const GuardedTensor&) = delete;
  GuardedTensor& operator=(const GuardedTensor&) = delete;

  DLTensor view() {
    return {data_,
            {kDLCPU, 0},
            static_cast<int>(layout_.sizes.size()),
            to_dlpack(layout_.dtype),
            layout_.sizes.data(),
            layout_.strides.data(),
            0};
  }

  void fill(const Array& values) {
    for_each_element(
        [&]<class T>(T& element, std::size_t k) { element = static_cast<T>(values.elements[k]); });
  }

  /// Also checks the bytes between and around the elements, and wipes the tensor to do so.
  void expect(const Array& values) {
    ASSERT_EQ(layout_.sizes, values.sizes);
    int wrong = 0;
    for_each_element([&]<class T>(T& element, std::size_t k) {
      if (element != static_cast<T>(values.elements[k]) && wrong++ == 0) {
        ADD_FAILURE() << fmt::format("element {} is {}, not {}", k, element, values.elements[k]);
      }
      std::fill_n(reinterpret_cast<char*>(&element), sizeof(T), kUnwritten);
    });
    EXPECT_EQ(std::count(mapping_ + page_, mapping_ + page_ + usable_, kUnwritten), usable_);
  }

 private:
  static constexpr char kUnwritten = 0x5a;

  template <class Visit>
  void for_each_element(const Visit& visit) {
    const auto walk = [&]<class T>(T /*zero*/) {
      std::size_t k = 0;
      reference::for_each_position(layout_.sizes, [&](const Ints& at) {
        const auto offset = std::inner_product(at.begin(), at.end(), layout_.strides.begin(), 0L);
        visit(reinterpret_cast<T*>(data_)[offset], k++);
      });
    };
    switch (layout_.dtype) {
      case DType::F32:
        return walk(0.0F);
      case DType::F64:
        return walk(0.0);
      case DType::I64:
        return walk(std::int64_t{});
      case DType::I32:
        return walk(std::int32_t{});
      case DType::I16:
        return walk(std::int16_t{});
      default:
        return walk(std::uint8_t{});
    }
  }

  Layout layout_;
  std::int64_t page_ = sysconf(_SC_PAGESIZE);
  std::int64_t bytes_;
  std::int64_t usable_;
  char* mapping_;
  char* data_;
};

struct GuardedHost : Host {
  void* allocate_output(int index, const Layout& layout) override {
    return outputs.try_emplace(index, layout, at_end).first->second.view().data;
  }
  bool at_end = true;
  std::map<int, GuardedTensor> outputs;
};

/// Arguments for a graph, and what it must make of them.
struct Trial {
  Ints symbols;
  std::vector<Array> inputs;
  std::vector<Array> inputs_after;
  std::vector<Array> outputs;
};

Trial make_trial(const Graph& graph, bool smallest, std::mt19937& random) {
  const auto between = [&](std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(random() % (most - least + 1));
  };
  Trial trial;
  for (const auto bound : graph.lower_bounds) {
    const std::int64_t least = bound.value_or(0);
    trial.symbols.push_back(between(least, smallest ? least + 1 : RandomGraph::kLargestSymbol));
  }
  for (const NodeId id : graph.inputs) {
    Array& input =
        trial.inputs.emplace_back(reference::values_of(graph[id].type.shape, {trial.symbols}));
    const std::int64_t least = is_unsigned(graph[id].type.dtype) ? 0 : -3;
    std::ranges::generate(input.elements,
                          [&] { return between(least, RandomGraph::kLargestInput); });
  }
  const reference::Interpreter values(graph, trial.symbols, trial.inputs);
  for (const Output& output : graph.outputs) trial.outputs.push_back(values[output.value]);
  trial.inputs_after = trial.inputs;
  for (const Update& update : graph.updates) {
    trial.inputs_after[graph[update.input].as<node::Input>()->index] = values[update.value];
  }
  return trial;
}

void check_run(const Executable& executable, const Trial& trial, int threads, bool at_end) {
  SCOPED_TRACE(
      fmt::format("{} threads, symbols {}", threads, testing::PrintToString(trial.symbols)));
  GuardedHost host;
  host.at_end = at_end;
  std::map<int, GuardedTensor> inputs;
  std::vector<DLTensor> views;
  for (int k = 0; k < executable.input_count(); ++k) {
    const Buffer& buffer = executable.plan().buffers[k];
    GuardedTensor& input =
        inputs.try_emplace(k, evaluate_layout(buffer.type, buffer.strides, trial.symbols), at_end)
            .first->second;
    input.fill(trial.inputs[k]);
    views.push_back(input.view());
  }
  executable.run(views, trial.symbols, host, threads);
  ASSERT_EQ(host.outputs.size(), trial.outputs.size());
  for (auto& [k, output] : host.outputs) output.expect(trial.outputs[k]);
  for (auto& [k, input] : inputs) input.expect(trial.inputs_after[k]);
}

void check_graph(const Graph& graph, unsigned seed) {
  SCOPED_TRACE(to_string(graph));
  std::mt19937 random(seed);
  std::vector trials{make_trial(graph, false, random)};
  if (!graph.hints.empty()) trials.push_back(make_trial(graph, true, random));
  Options options;
  options.cache = false;
  options.fuse = seed % 8 != 0;
  for (const Isa isa : kAllIsas) {
    if (!host_supports(isa)) continue;
    SCOPED_TRACE(name(isa));
    options.isa = isa;
    const Compiled compiled = compile(graph, options);
    for (const Trial& trial : trials) {
      for (const int threads : {1, 3, 16}) {
        check_run(*compiled.executable, trial, threads, threads != 3);
        if (testing::Test::HasFailure()) return;
      }
    }
  }
  options.target =
      parse_target(std::array{"hip-emu:gfx942", "hip-emu:gfx1100", "hip-emu:sm_90"}[seed % 3]);
  SCOPED_TRACE(to_string(options.target));
  const Compiled emulated = compile(graph, options);
  for (const Trial& trial : trials) {
    for (const bool at_end : {false, true}) check_run(*emulated.executable, trial, 1, at_end);
  }
}

class RandomGraphs : public testing::TestWithParam<unsigned> {};

TEST_P(RandomGraphs, MatchTheReference) { check_graph(RandomGraph(GetParam()).make(), GetParam()); }

INSTANTIATE_TEST_SUITE_P(Quick, RandomGraphs, testing::Range(0U, 40U));
INSTANTIATE_TEST_SUITE_P(Slow, RandomGraphs, testing::Range(40U, 600U));

}  // namespace
}  // namespace braze::api
