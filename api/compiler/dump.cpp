#include "api/compiler/dump.h"

#include <fstream>

#include "support/error.h"

namespace braze::api {

Dump::Dump(const std::filesystem::path& parent) {
  if (parent.empty()) return;
  std::error_code problem;
  std::filesystem::create_directories(parent, problem);
  // Making the folder claims its number, also against other processes.
  for (int number = 0; !problem; ++number) {
    folder_ = parent / fmt::format("graph_{}", number);
    if (std::filesystem::create_directory(folder_, problem)) return;
  }
  fail(ErrorKind::Io, "cannot write to dump_dir {:?}: {}", parent.string(), problem.message());
}

void Dump::write(const std::string& file, const std::function<std::string()>& text) const {
  if (folder_.empty()) return;
  std::ofstream out(folder_ / file);
  out << text() << std::flush;
  if (!out) fail(ErrorKind::Io, "cannot write {:?}", (folder_ / file).string());
}

}  // namespace braze::api
