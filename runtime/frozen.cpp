#include "runtime/frozen.h"

#include <algorithm>

#include "runtime/arena.h"
#include "runtime/pages.h"
#include "runtime/scratch_pool.h"
#include "runtime/team.h"

namespace braze::runtime {
namespace {

Layout layout_of(const Buffer& buffer) { return evaluate_layout(buffer.type, buffer.strides, {}); }

}  // namespace

Freezer::Freezer(const Plan& plan) : plan_(plan) {
  const std::vector<Lifetime> lifetimes = lifetimes_in(plan.frozen_steps, plan.buffers);
  std::vector<ArenaRequest> requests;
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == Buffer::Kind::Input && lifetimes[id].first >= 0) {
      sources_.push_back(buffer.index);
      source_buffers_.push_back(id);
    }
    if (buffer.kind != Buffer::Kind::Frozen) continue;
    const std::int64_t bytes = aligned_size(layout_of(buffer).byte_span());
    if (plan.lifetimes[id].first >= 0) {
      kept_.push_back({id, kept_bytes_});
      kept_bytes_ = aligned_size(kept_bytes_ + bytes);
    } else if (lifetimes[id].first >= 0) {
      passing_.push_back({id});
      requests.push_back({bytes, lifetimes[id]});
    }
  }
  const Arena arena = plan_arena(requests);
  for (std::size_t k = 0; k < passing_.size(); ++k) passing_[k].offset = arena.offsets[k];
  passing_bytes_ = arena.bytes;
}

std::vector<bool> Freezer::stale_steps(std::span<const int> changed) const {
  const std::vector<PlannedStep>& steps = plan_.frozen_steps;
  std::vector<bool> stale(steps.size());
  std::vector<bool> touched(plan_.buffers.size());
  for (std::size_t k = 0; k < sources_.size(); ++k) {
    touched[source_buffers_[k]] = std::ranges::binary_search(changed, sources_[k]);
  }
  const auto is_touched = [&](BufferId id) -> bool { return touched[id]; };
  // Steps that meet in a Frozen buffer run again together, in whichever direction they meet.
  for (bool grew = true; grew;) {
    grew = false;
    for (std::size_t k = 0; k < steps.size(); ++k) {
      if (stale[k] || (std::ranges::none_of(steps[k].reads, is_touched) &&
                       std::ranges::none_of(steps[k].writes, is_touched))) {
        continue;
      }
      stale[k] = grew = true;
      for (const auto* buffers : {&steps[k].reads, &steps[k].writes}) {
        for (const BufferId id : *buffers) {
          if (plan_.buffers[id].kind == Buffer::Kind::Frozen) touched[id] = true;
        }
      }
    }
  }
  return stale;
}

std::shared_ptr<std::byte> Freezer::allocate(std::int64_t bytes, bool kept) const {
  if (plan_.has_device_memory())
    return bytes > 0 || kept ? plan_.device->allocate(std::max<std::int64_t>(bytes, 1)) : nullptr;
  if (!kept) {
    const auto scratch = std::make_shared<Scratch>(bytes);
    return {scratch, scratch->data()};
  }
  const Pages pages = map_pages(bytes);
  if (pages.data == nullptr)
    fail(ErrorKind::OutOfMemory, "cannot allocate {} bytes for frozen weights", bytes);
  return {pages.data, [pages](std::byte*) { unmap_pages(pages); }};
}

void Freezer::run(const std::vector<bool>& steps, std::span<void*> buffers, int threads,
                  void* stream) const {
  const std::vector<std::int64_t> symbols(plan_.symbol_count);
  std::int32_t status = 0;
  for (int k = 0; k < std::ssize(steps); ++k) {
    if (!steps[k]) continue;
    const auto& step = std::get<Step>(plan_.frozen_steps[k].action);
    const Task task(step(symbols, threads), k, threads);
    if (task.units <= 0) continue;
    const auto scratch = allocate(task.scratch_per_thread * task.threads, false);
    run_tasks({&task, 1}, task.threads, {buffers.data(), symbols.data(), &status, stream},
              scratch.get());
    if (plan_.device) plan_.device->wait(stream);
  }
}

bool Freezer::accepts(std::span<const DLTensor> inputs) const {
  return std::ranges::all_of(source_buffers_, [&](BufferId id) {
    const Buffer& buffer = plan_.buffers[id];
    const DLTensor& input = inputs[buffer.index];
    return input.data != nullptr &&
           conforms(input, evaluate_layout(buffer.type, buffer.strides, {}), plan_.memory());
  });
}

void Freezer::refresh(FrozenValues& values, std::span<const DLTensor> inputs,
                      std::span<const int> changed, int threads, void* stream) const {
  std::vector<void*> buffers(plan_.buffers.size());
  for (std::size_t k = 0; k < sources_.size(); ++k) {
    const int input = sources_[k];
    require_conforming(input, inputs[input], layout_of(plan_.buffers[source_buffers_[k]]),
                       plan_.memory());
    buffers[source_buffers_[k]] = data_of(inputs[input]);
  }
  const auto passing = allocate(passing_bytes_, false);
  for (const auto& [buffer, offset] : passing_) buffers[buffer] = passing.get() + offset;

  const bool is_new = values.memory_ == nullptr;
  FrozenValues filled = values;
  if (is_new) filled.memory_ = allocate(kept_bytes_, true);
  place(filled, buffers);
  run(is_new ? std::vector(plan_.frozen_steps.size(), true) : stale_steps(changed), buffers,
      threads, stream);
  values = std::move(filled);
}

void Freezer::place(const FrozenValues& values, std::span<void*> buffers) const {
  for (const auto& [buffer, offset] : kept_) buffers[buffer] = values.memory_.get() + offset;
}

}  // namespace braze::runtime
