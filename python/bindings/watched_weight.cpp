#include "python/bindings/watched_weight.h"

#include <map>

#include "runtime/pages.h"

namespace braze::python {
namespace {

constexpr std::chrono::seconds kQuietAfter{1};

bool is_alive(nb::handle reference) {
  return reference.is_valid() && PyWeakref_GetObject(reference.ptr()) != Py_None;
}

/// Graphs and weights that share a storage share its mark, so each has to learn what another found.
std::shared_ptr<std::int64_t> clearings_of(nb::handle storage) {
  static auto& counts = *new std::map<PyObject*, std::weak_ptr<std::int64_t>>;
  if (auto shared = counts[storage.ptr()].lock()) return shared;
  std::shared_ptr<std::int64_t> count(new std::int64_t(0), [key = storage.ptr()](auto* dying) {
    counts.erase(key);
    delete dying;
  });
  counts[storage.ptr()] = count;
  return count;
}

}  // namespace

std::string_view WatchedWeight::bytes() const {
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 0) return {};
    span += (shape_[axis] - 1) * strides_[axis];
  }
  if (tensor_.data == nullptr) return {};
  return {static_cast<const char*>(data_of(tensor_)),
          static_cast<std::size_t>(span * tensor_.dtype.bits / 8)};
}

void WatchedWeight::keep(const DLTensor& tensor) {
  shape_.assign(tensor.shape, tensor.shape + tensor.ndim);
  strides_.assign(tensor.strides, tensor.strides + tensor.ndim);
  tensor_ = tensor;
  tensor_.shape = shape_.data();
  tensor_.strides = strides_.data();
}

bool WatchedWeight::is_untouched(nb::handle weight, const Framework& framework,
                                 std::int64_t faults) const {
  if (sign_ == Sign::None || !is_alive(storage_) || framework.write_count(weight) != writes_ ||
      framework.address(weight) != data_of(tensor_)) {
    return false;
  }
  return sign_ == Sign::Mark ? *clearings_ == seen_clearings_ && framework.is_marked(weight)
                             : faults == seen_faults_ || !may_have_written_pages(bytes());
}

const DLTensor& WatchedWeight::read(nb::handle weight, const Framework& framework,
                                    std::int64_t faults) {
  const bool was_untouched = is_untouched(weight, framework, faults);
  seen_faults_ = faults;
  if (was_untouched) return tensor_;

  const nb::object storage = weight.attr("untyped_storage")();
  const bool is_new = !is_alive(storage_) || PyWeakref_GetObject(storage_.ptr()) != storage.ptr();
  storage_ = nb::weakref(storage);
  clearings_ = clearings_of(storage);
  seen_clearings_ = *clearings_ += framework.is_marked(weight) ? 0 : 1;
  const auto writes = std::exchange(writes_, framework.write_count(weight));
  keep(framework.borrow(weight).tensor);  // This clears the mark.

  const auto now = std::chrono::steady_clock::now();
  if (!is_new && writes != writes_) quiet_from_ = now + kQuietAfter;
  const bool is_on_host = tensor_.device.device_type == kDLCPU;
  const bool may_be_mapped = is_on_host && (is_new || sign_ == Sign::Pages);
  sign_ = Sign::None;
  if (may_be_marked_ |= is_new; may_be_marked_) {
    const std::optional<bool> is_marked = framework.mark(weight, now < quiet_from_);
    may_be_marked_ = is_marked.has_value();
    if (is_marked == true) sign_ = Sign::Mark;
  }
  if (!may_be_marked_ && may_be_mapped && is_private_file_mapping(bytes()) &&
      !may_have_written_pages(bytes())) {
    sign_ = Sign::Pages;
  }

  const auto contents = is_on_host ? std::optional(digest(bytes())) : std::nullopt;
  has_changed_ |= !contents || contents != contents_;
  if (!is_new && contents != contents_) quiet_from_ = now + kQuietAfter;
  contents_ = contents;
  was_read_ = true;
  return tensor_;
}

void WatchedWeight::page_out() {
  if (std::exchange(was_read_, false) && sign_ == Sign::Pages) runtime::page_out(bytes());
}

}  // namespace braze::python
