#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "python/bindings/framework.h"
#include "runtime/overlap.h"

namespace braze::python {
namespace {

/// A tensor among a call's arguments. Those of one group are allowed to overlap.
struct Watched {
  std::size_t position = 0;
  int group = 0;
  bool changed = false;
};

/// Tells whether an argument that a graph changes shares memory with another.
class OverlapCheck {
 public:
  OverlapCheck(Framework framework, std::vector<Watched> watched)
      : framework_(std::move(framework)), watched_(std::move(watched)) {
    std::ranges::stable_partition(watched_, &Watched::changed);
  }

  [[nodiscard]] bool finds_overlap(const nb::tuple& arguments) const {
    std::vector<Extent> extents;
    extents.reserve(watched_.size());
    std::size_t owners = 0;
    // A marked weight is slow to describe. Its storage owns its memory, and so does any other that
    // can be resized.
    bool skips_marked = true;
    for (const Watched& watched : watched_) {
      if (watched.position >= arguments.size()) throw nb::index_error("too few arguments");
      const nb::handle tensor = PyTuple_GetItem(arguments.ptr(), watched.position);
      if (!framework_.is_plain(tensor)) continue;
      if (framework_.has_mark(tensor)) {
        if (watched.changed) {
          skips_marked = false;
        } else if (skips_marked && (skips_marked = owns_memory(extents, owners))) {
          continue;
        }
      }
      extents.push_back(
          {address_range(framework_.borrow_to_read(tensor).tensor), tensor, &watched});
    }
    std::ranges::sort(extents, {}, [](const Extent& extent) { return extent.range.begin; });
    for (auto a = extents.begin(); a != extents.end(); ++a) {
      for (auto b = a + 1; b != extents.end() && b->range.begin < a->range.end; ++b) {
        if (conflict(*a, *b)) return true;
      }
    }
    return false;
  }

 private:
  struct Extent {
    AddressRange range;
    nb::handle tensor;
    const Watched* watched = nullptr;
  };

  /// Whether all changed tensors have resizable storages. The first `known` are not asked again.
  static bool owns_memory(std::span<const Extent> extents, std::size_t& known) {
    for (; known < extents.size() && extents[known].watched->changed; ++known) {
      if (!extents[known].tensor.attr("untyped_storage")().attr("resizable")().is(Py_True))
        return false;
    }
    return true;
  }

  [[nodiscard]] bool conflict(const Extent& a, const Extent& b) const {
    return (a.watched->changed || b.watched->changed) && a.watched->group != b.watched->group &&
           may_overlap(framework_.borrow_to_read(a.tensor).tensor,
                       framework_.borrow_to_read(b.tensor).tensor);
  }

  Framework framework_;
  std::vector<Watched> watched_;
};

}  // namespace

void bind_overlap_check(nb::module_& module) {
  nb::class_<Watched>(module, "Watched").def(nb::init<std::size_t, int, bool>());
  nb::class_<OverlapCheck>(module, "OverlapCheck")
      .def(nb::init<Framework, std::vector<Watched>>())
      .def("finds_overlap", &OverlapCheck::finds_overlap);
}

}  // namespace braze::python
