#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/executable.h"

namespace braze::runtime {

using Numbers = std::vector<std::int64_t>;
using Body = std::function<void(const Frame&, std::int64_t unit, std::byte* scratch)>;

inline constexpr std::int64_t kSmall = 10;
inline constexpr std::int64_t kLarge = 1'000'000'000;

inline std::int64_t* numbers(const Frame& frame, BufferId id) {
  return static_cast<std::int64_t*>(frame.buffers[id]);
}

/// Calls `body` for each unit.
struct TestStep {
  BoundStep operator()(std::span<const std::int64_t> symbols, int /*threads*/) const {
    ++*binds;
    BoundStep::Work own = work;
    own.units = units.evaluate(symbols);
    return BoundStep{own, [body = body](const Frame& frame, std::int64_t begin, std::int64_t end,
                                        std::byte* scratch) {
                       for (std::int64_t unit = begin; unit < end; ++unit)
                         body(frame, unit, scratch);
                     }};
  }

  Expr units;
  BoundStep::Work work;
  Body body;
  std::shared_ptr<std::atomic<int>> binds = std::make_shared<std::atomic<int>>(0);
};

/// A plan over int64 vectors.
struct TestPlan : Plan {
  explicit TestPlan(int symbols = 1) { symbol_count = symbols; }

  BufferId buffer(Buffer::Kind kind, const Expr& size, int index = 0) {
    buffers.push_back({kind, index, {DType::I64, {size}}, {1}});
    lifetimes.emplace_back();
    return static_cast<BufferId>(buffers.size()) - 1;
  }

  void add(PlannedStep step) {
    for (const auto* ids : {&step.reads, &step.writes}) {
      for (const BufferId id : *ids) {
        lifetimes[id].last = static_cast<int>(steps.size());
        if (lifetimes[id].first < 0) lifetimes[id].first = lifetimes[id].last;
      }
    }
    steps.push_back(std::move(step));
  }

  TestStep add(const Expr& units, BoundStep::Work work, Body body, std::vector<BufferId> reads = {},
               std::vector<BufferId> writes = {}) {
    TestStep step{units, work, std::move(body)};
    add({"a test step", step, std::move(reads), std::move(writes)});
    return step;
  }

  /// to = reversed(from) + 1, so that each thread reads what another wrote.
  TestStep add_flip(BufferId from, BufferId to, std::int64_t cycles) {
    const Expr size = buffers[to].type.shape[0];
    const Body flip = [=, count = symbol_count](const Frame& frame, std::int64_t k, std::byte*) {
      const std::int64_t last = size.evaluate({frame.symbols, frame.symbols + count}) - 1;
      numbers(frame, to)[k] = numbers(frame, from)[last - k] + 1;
    };
    return add(size, {.cycles = cycles}, flip, {from}, {to});
  }

  void add_host_call(BufferId argument, BufferId result, std::vector<int> defines = {}) {
    const TensorRef ref{argument, 0, buffers[argument].type, {1}};
    add({"a host call", HostStep{7, {ref}, {result}, std::move(defines)}, {argument}, {result}});
  }
};

/// A DLPack view of some numbers.
struct View {
  explicit View(Numbers& values) : data(values.data()), size(std::ssize(values)) {}
  DLTensor tensor() { return {data, {kDLCPU, 0}, 1, to_dlpack(DType::I64), &size, &stride, 0}; }

  std::int64_t* data;
  std::int64_t size;
  std::int64_t stride = 1;
};

/// Its one function maps a vector to a vector, whose length is the symbol that it defines.
struct TestHost : Host {
  void* allocate_output(int index, const Layout& layout) override {
    events.push_back("output " + std::to_string(index));
    outputs[index].resize(layout.element_count());
    return outputs[index].data();
  }
  void call(const Call& call) override {
    events.emplace_back("call");
    const auto* first = static_cast<const std::int64_t*>(data_of(call.arguments[0]));
    returned = function({first, first + call.arguments[0].shape[0]});
    view = View(returned);
    for (std::int64_t& symbol : call.defined) symbol = view.size;
  }
  DLTensor result(int /*id*/, int /*index*/, const Layout& /*layout*/) override {
    return view.tensor();
  }
  void release(int /*id*/, int /*index*/) override {
    events.emplace_back("release");
    std::ranges::fill(returned, -999);
  }
  void begin_steps() noexcept override { events.emplace_back("begin"); }
  void end_steps() noexcept override { events.emplace_back("end"); }

  /// Runs an executable whose first symbol is the length of its one input.
  const Numbers& run(const Executable& executable, Numbers input, int threads = 1) {
    View given(input);
    const DLTensor tensor = given.tensor();
    Numbers symbols(executable.plan().symbol_count, -1);
    symbols[0] = given.size;
    executable.run({&tensor, 1}, symbols, *this, threads);
    return outputs[0];
  }

  std::function<Numbers(Numbers)> function;
  std::map<int, Numbers> outputs;
  Numbers returned;
  View view{returned};
  std::vector<std::string> events;
};

inline Numbers counting(std::int64_t size, std::int64_t from = 0) {
  Numbers values(size);
  for (std::int64_t& value : values) value = from++;
  return values;
}

/// Flips its input once for each entry of `cycles`.
inline TestPlan flips(const Numbers& cycles) {
  TestPlan plan;
  BufferId from = plan.buffer(Buffer::Kind::Input, Expr::symbol(0));
  for (std::size_t k = 0; k < cycles.size(); ++k) {
    const BufferId to = plan.buffer(
        k + 1 == cycles.size() ? Buffer::Kind::Output : Buffer::Kind::Temporary, Expr::symbol(0));
    plan.add_flip(from, to, cycles[k]);
    from = to;
  }
  return plan;
}

inline Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  ADD_FAILURE() << "nothing was thrown";
  return {ErrorKind::Io, ""};
}

}  // namespace braze::runtime
