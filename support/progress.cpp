#include "support/progress.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "support/log.h"

namespace braze {

Progress::~Progress() {
  if (width_ > 0) std::fprintf(stderr, "\r%*s\r", width_, "");
}

void Progress::show(std::size_t done) {
  const auto seconds =
      std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - start_).count();
  if (seconds < 1 || isatty(STDERR_FILENO) == 0 || !log_enabled(LogLevel::Warn, "progress")) return;
  const std::string count = total_ > 1 ? fmt::format("{} of {}, ", done, total_) : "";
  const std::string line = fmt::format("\rbraze: {}: {}{} s", activity_, count, seconds);
  width_ = static_cast<int>(line.size());
  std::fputs(line.c_str(), stderr);
}

}  // namespace braze
