#include "codegen_gpu/driver/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include "support/error.h"

namespace braze::codegen_gpu {

namespace fs = std::filesystem;

fs::path loaded_copy(const std::string& name) {
  struct Search {
    std::string prefix;
    fs::path found;
  } search{"lib" + name + ".so", {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* data) {
        auto& search = *static_cast<Search*>(data);
        if (!fs::path(library->dlpi_name).filename().string().starts_with(search.prefix)) return 0;
        search.found = library->dlpi_name;
        return 1;
      },
      &search);
  return search.found;
}

SharedLibrary::SharedLibrary(const std::string& name, const LibrarySearch& search)
    : advice_(search.advice) {
  std::vector<fs::path> candidates;
  for (const fs::path& folder : search.folders) {
    for (const std::string& version : search.versions)
      candidates.push_back(folder / fmt::format("lib{}.so{}", name, version));
  }
  if (fs::path loaded = loaded_copy(name); !loaded.empty()) candidates = {std::move(loaded)};
  std::string problem;
  std::error_code ignored;
  for (const fs::path& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) break;
    const char* reason = dlerror();
    if (problem.empty() || fs::exists(candidate, ignored)) problem = reason;
  }
  if (handle_ == nullptr)
    fail(ErrorKind::Unsupported, "cannot load lib{} ({}); {}", name, problem, advice_);
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0) path_ = fs::canonical(map->l_name, ignored);
}

SharedLibrary::Function SharedLibrary::operator[](const std::string& name) const {
  void* address = dlsym(handle_, name.c_str());
  if (address == nullptr)
    fail(ErrorKind::Unsupported, "{} has no {}; {}", path_.string(), name, advice_);
  return {address};
}

}  // namespace braze::codegen_gpu
