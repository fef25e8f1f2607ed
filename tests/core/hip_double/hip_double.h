#pragma once

// A stand-in for libamdhip64. It runs no kernel, but records what it is asked and can be made to
// fail.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

struct HipDouble {
  struct Launch {
    std::string kernel;
    int device;
    unsigned blocks, threads, lds_bytes;
    void* stream;
    void** arguments;  ///< Valid only during `on_launch`.
  };

  std::string architecture = "gfx942:sramecc+:xnack-";
  bool reaches_host_memory = false;
  int device = 0;
  int last_error = 0;
  std::map<std::string, int> failures;  ///< The error that a function returns, by its name.
  std::function<void(const Launch&)> on_launch;

  std::vector<std::string> calls;  ///< All but those that only read or set the device or an error.
  std::vector<Launch> launches;
};

__attribute__((visibility("default"))) HipDouble& hip_double();
