#pragma once

// What the stand-ins for libamdhip64 and libcuda share. They run no kernel, but record what they
// are asked, refuse what the real ones would, and can be made to fail.

#include <functional>
#include <map>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

struct GpuDouble {
  static constexpr int kDevices = 2;
  static constexpr int kInvalidValue = 1;
  static constexpr int kInvalidDevice = 101;
  static constexpr int kInvalidImage = 200;
  static constexpr int kCaptureUnsupported = 900;

  struct Kernel {
    std::string name;
    int most_lds_bytes;
  };
  struct Launch {
    std::string kernel;
    int device;
    unsigned blocks, threads, lds_bytes;
    void* stream;
    void** arguments;  ///< Valid only during `on_launch`.
  };

  std::string architecture;  ///< Empty for the vendor's usual one.
  int compute_units = 100;
  int block_lds_bytes = 65536;
  bool reaches_host_memory = false;
  bool is_capturing = false;
  int device = 0;  ///< The current one. For CUDA, -1 is no context.
  int last_error = 0;
  std::map<std::string, int> failures;  ///< The error that a call returns, by its name in `calls`.
  std::function<void(const Launch&)> on_launch;

  std::vector<std::string> calls;  ///< All but those that only ask, or set the device.
  std::vector<Launch> launches;

  /// Records a call, and returns its error.
  int call(const std::string& name, int own_error = 0);
  /// The same for one that a stream capture forbids.
  int blocking_call(const std::string& name);
  int load(const char* image, unsigned char machine);
  int find_kernel(Kernel** kernel, const char* name, int most_lds_bytes);
  int launch(const Kernel& kernel, const std::vector<unsigned>& grid_and_block, unsigned lds_bytes,
             void* stream, void** arguments, void** extra);
  int allocate(void** memory, std::size_t bytes, const std::string& name);
};

GpuDouble& gpu_double();

#pragma GCC visibility pop
