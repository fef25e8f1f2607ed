#include "runtime/frozen.h"

#include <algorithm>

#include "runtime/arena.h"
#include "runtime/pages.h"
#include "runtime/scratch_pool.h"
#include "runtime/team.h"

namespace braze::runtime {
namespace {

/// A smaller value is not worth pages of its own.
constexpr std::int64_t kLeastSharedBytes = 16 << 10;
/// A larger block would stay in the pool for no other use.
constexpr std::int64_t kMostPooledBytes = 16 << 20;

Pages checked_pages(std::int64_t bytes) {
  const Pages pages = map_pages(bytes);
  if (pages.data == nullptr)
    fail(ErrorKind::OutOfMemory, "cannot allocate {} bytes for frozen weights", bytes);
  return pages;
}

std::shared_ptr<std::byte> owning(Pages pages) {
  return {pages.data, [pages](std::byte*) { unmap_pages(pages); }};
}

Layout layout_of(const Buffer& buffer) { return evaluate_layout(buffer.type, buffer.strides, {}); }

}  // namespace

Freezer::Freezer(const Plan& plan) : plan_(plan) {
  const std::vector<Lifetime> lifetimes = lifetimes_in(plan.frozen_steps, plan.buffers);
  std::vector<ArenaRequest> requests;
  std::int64_t kept_bytes = 0, unread_bytes = 0;
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == Buffer::Kind::Input && lifetimes[id].first >= 0) {
      sources_.push_back(buffer.index);
      source_buffers_.push_back(id);
      is_replaced_.push_back(plan.lifetimes[id].first < 0);
      if (is_replaced_.back()) unread_bytes += layout_of(buffer).byte_span();
    }
    if (buffer.kind != Buffer::Kind::Frozen) continue;
    const std::int64_t bytes = aligned_size(layout_of(buffer).byte_span());
    if (plan.lifetimes[id].first >= 0) {
      const bool is_large = bytes >= kLeastSharedBytes && !plan.has_device_memory();
      (is_large ? large_ : small_).push_back({id, small_bytes_, bytes});
      if (!is_large) small_bytes_ += bytes;
      kept_bytes += bytes;
    } else if (lifetimes[id].first >= 0) {
      passing_.push_back({id});
      requests.push_back({bytes, lifetimes[id]});
    }
  }
  if (4 * kept_bytes > 3 * unread_bytes) is_replaced_.assign(sources_.size(), false);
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
  if (kept || bytes > kMostPooledBytes) return owning(checked_pages(bytes));
  const auto scratch = std::make_shared<Scratch>(bytes);
  return {scratch, scratch->data()};
}

std::vector<FinishedValue> Freezer::renew(FrozenValues& values,
                                          const std::vector<bool>& steps) const {
  std::vector<bool> is_written(plan_.buffers.size());
  for (std::size_t k = 0; k < steps.size(); ++k) {
    for (const BufferId id : plan_.frozen_steps[k].writes)
      is_written[id] = is_written[id] || steps[k];
  }
  values.large_.resize(large_.size());
  std::vector<FinishedValue> renewed;
  std::size_t total = 0;
  for (std::size_t k = 0; k < large_.size(); ++k) {
    if (values.large_[k] && !is_written[large_[k].buffer]) continue;
    renewed.push_back({&values.large_[k], static_cast<std::size_t>(large_[k].bytes)});
    total += in_whole_pages(renewed.back().bytes);
  }
  if (total == 0) return renewed;
  // One mapping gets huge pages, and each value can still return its own part of it.
  Pages rest = checked_pages(static_cast<std::int64_t>(total));
  for (const auto& [memory, bytes] : renewed) {
    const Pages own{rest.data, in_whole_pages(bytes)};
    *memory = owning(own);
    rest = {rest.data + own.bytes, rest.bytes - own.bytes};
  }
  unmap_pages(rest);
  return renewed;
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

void Freezer::fill(const FrozenValues& values, const std::vector<bool>& steps,
                   std::span<const DLTensor> inputs, int threads, void* stream) const {
  std::vector<void*> buffers(plan_.buffers.size());
  for (std::size_t k = 0; k < sources_.size(); ++k) {
    const int input = sources_[k];
    require_conforming(input, inputs[input], layout_of(plan_.buffers[source_buffers_[k]]),
                       plan_.memory());
    buffers[source_buffers_[k]] = data_of(inputs[input]);
  }
  const auto passing = allocate(passing_bytes_, false);
  for (const Place& own : passing_) buffers[own.buffer] = passing.get() + own.offset;
  place(values, buffers);
  run(steps, buffers, threads, stream);
}

FrozenValues Freezer::compute_briefly(std::span<const DLTensor> inputs, int threads,
                                      void* stream) const {
  FrozenValues values;
  values.small_ = allocate(small_bytes_, false);
  for (const Place& own : large_) values.large_.push_back(allocate(own.bytes, false));
  fill(values, std::vector(plan_.frozen_steps.size(), true), inputs, threads, stream);
  return values;
}

void Freezer::refresh(FrozenValues& values, std::span<const DLTensor> inputs,
                      std::span<const int> changed, int threads, void* stream) const {
  const bool is_new = values.small_ == nullptr;
  const std::vector<bool> steps =
      is_new ? std::vector(plan_.frozen_steps.size(), true) : stale_steps(changed);
  FrozenValues filled = values;
  if (is_new) filled.small_ = allocate(small_bytes_, true);
  const std::vector<FinishedValue> renewed = renew(filled, steps);
  fill(filled, steps, inputs, threads, stream);
  share_equal_values(renewed);
  values = std::move(filled);
}

void Freezer::place(const FrozenValues& values, std::span<void*> buffers) const {
  for (const Place& own : small_) buffers[own.buffer] = values.small_.get() + own.offset;
  for (std::size_t k = 0; k < large_.size(); ++k)
    buffers[large_[k].buffer] = values.large_[k].get();
}

}  // namespace braze::runtime
