#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <string_view>

namespace braze::codegen {

/// Collects indented lines of generated code.
class CodeWriter {
 public:
  explicit CodeWriter(std::size_t depth = 0) : depth_(depth) {}

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  /// `head {`, what `contents` writes, `}tail`.
  void block(std::string_view head, const std::function<void()>& contents,
             std::string_view tail = "") {
    line("{}{}{{", head, head.empty() ? "" : " ");
    ++depth_;
    contents();
    --depth_;
    line("}}{}", tail);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::size_t depth_;
};

}  // namespace braze::codegen
