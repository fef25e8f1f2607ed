#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "python/bindings/framework.h"
#include "support/hash.h"

namespace braze::python {

/// Notices each change to a weight, also one that PyTorch does not count, such as a write through
/// `.data` or by a fused optimizer. It needs the GIL.
///
/// A cheap sign says when the weight may have been written, and a hash then says whether it was.
/// The sign is PyTorch's copy-on-write mark, which any access for writing clears, or for a mapped
/// file the state of its pages. Memory that has neither is hashed on each call.
class WatchedWeight {
 public:
  /// A view of `weight`, valid while this object lives. `faults` is page_fault_count().
  const DLTensor& read(nb::handle weight, const Framework& framework, std::int64_t faults);
  /// Whether a read has found a change since this was last asked.
  bool take_change() { return std::exchange(has_changed_, false); }

  /// If it lies in a file, and has been read since this was last called, frees its memory.
  void page_out();

 private:
  enum class Sign : std::uint8_t { None, Mark, Pages };

  [[nodiscard]] bool is_untouched(nb::handle weight, const Framework& framework,
                                  std::int64_t faults) const;
  void keep(const DLTensor& tensor);
  [[nodiscard]] std::string_view bytes() const;

  DLTensor tensor_{};
  std::vector<std::int64_t> shape_, strides_;
  nb::object storage_;  ///< A weak reference: once it dies, other data may take its address.
  std::optional<std::int64_t> writes_;
  std::optional<Digest> contents_;
  bool has_changed_ = false;
  bool was_read_ = false;
  std::chrono::steady_clock::time_point quiet_from_;  ///< A while after the last write.

  Sign sign_ = Sign::None;
  bool may_be_marked_ = true;
  /// How often any graph has found the storage's mark cleared, and that count at the last read.
  std::shared_ptr<std::int64_t> clearings_;
  std::int64_t seen_clearings_ = 0;
  std::int64_t seen_faults_ = 0;
};

}  // namespace braze::python
