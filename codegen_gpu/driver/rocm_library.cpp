#include "codegen_gpu/driver/rocm_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/error.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

/// Empty if the process has not loaded it.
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

std::vector<fs::path> candidates(const std::string& name) {
  if (fs::path loaded = loaded_copy(name); !loaded.empty()) return {std::move(loaded)};
  std::vector<fs::path> folders;
  if (const fs::path runtime = loaded_copy("amdhip64"); !runtime.empty())
    folders.push_back(runtime.parent_path());
  if (const char* root = std::getenv("ROCM_PATH"); root != nullptr && *root != '\0')
    folders.push_back(fs::path(root) / "lib");
  folders.insert(folders.end(), {"", "/opt/rocm/lib"});
  std::vector<fs::path> paths;
  for (const fs::path& folder : folders) {
    for (const char* version : {"", ".7", ".6"})
      paths.push_back(folder / fmt::format("lib{}.so{}", name, version));
  }
  return paths;
}

}  // namespace

RocmLibrary::RocmLibrary(const std::string& name) {
  std::string problem;
  for (const fs::path& candidate : candidates(name)) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) break;
    std::error_code ignored;
    const char* reason = dlerror();
    if (problem.empty() || fs::exists(candidate, ignored)) problem = reason;
  }
  if (handle_ == nullptr) {
    fail(ErrorKind::Unsupported,
         "cannot load lib{} ({}); use a ROCm build of PyTorch, or install ROCm 6 or later and set "
         "ROCM_PATH",
         name, problem);
  }
  link_map* map = nullptr;
  std::error_code ignored;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0) path_ = fs::canonical(map->l_name, ignored);
}

RocmLibrary::Function RocmLibrary::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr)
    fail(ErrorKind::Unsupported, "{} has no {}; braze needs ROCm 6 or later", path_, name);
  return {address};
}

}  // namespace braze
