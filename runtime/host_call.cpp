#include <algorithm>
#include <array>
#include <vector>

#include "runtime/arena.h"
#include "runtime/host.h"

namespace braze::runtime {
namespace {

DLTensor view_in_buffers(const TensorRef& ref, const Layout& layout, std::span<void* const> buffers,
                         std::span<const std::int64_t> symbols, DLDevice memory) {
  const std::int64_t offset = layout.empty() ? 0 : ref.offset.evaluate(symbols);
  return view_of(layout,
                 static_cast<std::byte*>(buffers[ref.buffer]) + (offset * byte_size(layout.dtype)),
                 memory);
}

bool overlap(const void* a, const Layout& a_layout, const void* b, const Layout& b_layout) {
  const auto a_begin = reinterpret_cast<std::intptr_t>(a);
  const auto b_begin = reinterpret_cast<std::intptr_t>(b);
  return std::max(a_begin, b_begin) <
         std::min(a_begin + a_layout.byte_span(), b_begin + b_layout.byte_span());
}

}  // namespace

void* usable_address(void* data) {
  alignas(kCacheLine) static std::array<std::byte, kCacheLine> dummy;
  return data != nullptr ? data : dummy.data();
}

void run_host_step(const Plan& plan, const PlannedStep& step, Host& host, std::span<void*> buffers,
                   std::span<std::int64_t> symbols) {
  const auto& call = std::get<HostStep>(step.action);
  std::vector<Layout> layouts(call.arguments.size());
  std::vector<DLTensor> arguments(call.arguments.size());
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    const TensorRef& ref = call.arguments[k];
    layouts[k] = evaluate_layout(ref.type, ref.strides, symbols);
    arguments[k] = view_in_buffers(ref, layouts[k], buffers, symbols, plan.memory());
  }
  std::vector<int> wanted(call.results.size());
  std::ranges::transform(call.results, wanted.begin(),
                         [&](BufferId id) { return plan.buffers[id].index; });
  std::vector<std::int64_t> defined(call.defines.size());

  host.call({.id = call.id, .arguments = arguments, .wanted = wanted, .defined = defined});

  for (std::size_t k = 0; k < defined.size(); ++k) symbols[call.defines[k]] = defined[k];
  for (const BufferId id : call.results) {
    const Buffer& buffer = plan.buffers[id];
    const Layout layout = evaluate_layout(buffer.type, buffer.strides, symbols);
    const DLTensor result = host.result(call.id, buffer.index, layout);
    if (!conforms(result, layout, plan.memory())) {
      fail(ErrorKind::Runtime, "result {} of {} is {}, but was compiled as {}", buffer.index,
           step.description, to_string(result), to_string(layout));
    }
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (overlap(data_of(result), layout, arguments[k].data, layouts[k])) {
        fail(ErrorKind::Runtime, "result {} of {} shares memory with its argument {}", buffer.index,
             step.description, k);
      }
    }
    buffers[id] = usable_address(data_of(result));
  }
}

}  // namespace braze::runtime
