#include "runtime/overlap.h"

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/tensor.h"

namespace braze::runtime {
namespace {

constexpr int kSearchSteps = 4096;

/// Any multiple of `stride`, from none to `most`.
struct Multiples {
  std::int64_t stride = 0;
  std::int64_t most = 0;
};

std::int64_t element_bytes(const DLTensor& tensor) {
  return (tensor.dtype.bits * tensor.dtype.lanes + 7) / 8;
}

void add_terms(const DLTensor& tensor, std::vector<Multiples>& terms) {
  const std::int64_t bytes = element_bytes(tensor);
  terms.push_back({1, bytes - 1});
  for (int k = 0; k < tensor.ndim; ++k) {
    if (tensor.shape[k] > 1 && tensor.strides[k] > 0) {
      terms.push_back({tensor.strides[k] * bytes, tensor.shape[k] - 1});
    }
  }
}

/// Sorts by stride, and joins each term to the one before where their sums leave no gap.
std::vector<Multiples> joined(std::vector<Multiples> terms) {
  std::ranges::sort(terms, {}, &Multiples::stride);
  std::vector<Multiples> result;
  for (const Multiples& term : terms) {
    if (!result.empty() && term.stride % result.back().stride == 0) {
      const std::int64_t ratio = term.stride / result.back().stride;
      if (ratio <= result.back().most + 1) {
        result.back().most += term.most * ratio;
        continue;
      }
    }
    result.push_back(term);
  }
  return result;
}

/// Whether the terms, whose greatest sum is `reach`, can add up to `target`.
bool may_sum_to(std::span<const Multiples> terms, std::int64_t reach, std::int64_t target,
                int& steps) {
  if (terms.empty()) return target == 0;
  const auto [stride, most] = terms.back();
  const std::int64_t rest = reach - stride * most;
  for (std::int64_t count = std::min(most, target / stride);
       count >= 0 && target - count * stride <= rest; --count) {
    if (++steps > kSearchSteps ||
        may_sum_to(terms.first(terms.size() - 1), rest, target - count * stride, steps)) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool has_negative_stride(const DLTensor& tensor) {
  return std::any_of(tensor.strides, tensor.strides + tensor.ndim,
                     [](std::int64_t stride) { return stride < 0; });
}

AddressRange address_range(const DLTensor& tensor) {
  if (tensor.data == nullptr) return {};
  std::int64_t elements = 1;
  for (int k = 0; k < tensor.ndim; ++k) {
    if (tensor.shape[k] == 0) return {};
    elements += (tensor.shape[k] - 1) * tensor.strides[k];
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(data_of(tensor));
  return {begin, begin + elements * element_bytes(tensor)};
}

bool may_overlap(const DLTensor& a, const DLTensor& b) {
  const AddressRange first = address_range(a);
  const AddressRange second = address_range(b);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  // A shared byte lies some steps after a's first byte and some steps before b's last.
  std::vector<Multiples> terms;
  add_terms(a, terms);
  add_terms(b, terms);
  const auto reach =
      static_cast<std::int64_t>(first.end - first.begin + second.end - second.begin - 2);
  const auto distance = static_cast<std::int64_t>(second.end - 1 - first.begin);
  int steps = 0;
  return may_sum_to(joined(std::move(terms)), reach, distance, steps);
}

}  // namespace braze::runtime
