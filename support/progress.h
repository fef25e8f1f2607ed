#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

namespace braze {

/// A line on standard error that is rewritten while work goes on, and erased at its end. It shows
/// only on a terminal, after a second, and unless warnings are off.
class Progress {
 public:
  Progress(std::string_view activity, std::size_t total) : activity_(activity), total_(total) {}
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(std::size_t done);

 private:
  std::string_view activity_;
  std::size_t total_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int width_ = 0;
};

}  // namespace braze
