#pragma once

#include <cstdint>
#include <vector>

#include "python/bindings/bindings.h"

namespace braze::python {

/// An item of a dict, or of an object's `__dict__`. It is read from a `_Member` of
/// braze/_torch/private/module_guards.py.
struct Member {
  enum class Kind : std::uint8_t { Object, Dict, Tensor, Constant };
  /// How much is checked besides the type. Each includes those before it.
  enum class Depth : std::uint8_t { Type, Length, Content };

  std::size_t holder;  ///< An earlier member.
  nb::object key;
  Kind kind;
  Depth depth;       ///< The content of a dict is its keys, and that of a tensor its metadata.
  nb::tuple probes;  ///< Keys of which it matters whether the member has them.

  [[nodiscard]] bool has_members() const { return kind == Kind::Object || kind == Kind::Dict; }
};

/// The parts of a model that guards read. The first member is the root.
class ObjectTree {
 public:
  explicit ObjectTree(const nb::list& members);

  [[nodiscard]] const std::vector<Member>& members() const { return members_; }

  /// Three lists: each member's type, what else is checked, and the distinct tensors among that.
  /// None if the tree under `root` has another form.
  [[nodiscard]] nb::object read(nb::handle root) const;

 private:
  std::vector<Member> members_;
};

}  // namespace braze::python
