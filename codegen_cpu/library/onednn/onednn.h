#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "runtime/tensor.h"

namespace braze::codegen_cpu::onednn {

const dnnl::engine& engine();

/// Exact float32 arithmetic, and scratch memory from the caller, so that calls may overlap.
dnnl::primitive_attr attributes();

dnnl::memory::desc describe(const Layout& layout);

/// Whether this is one of oneDNN's plain loops, which are about a hundred times slower.
bool is_reference(const dnnl::primitive_desc_base& description);

/// Throws braze's error for a status other than success.
void check(dnnl_status_t status, const char* action);

/// All threads or one, for this many multiply-adds: oneDNN picks the numbers in between.
int threads_for(double multiply_adds, int threads);

/// oneDNN reads OpenMP's thread count, both when it makes a primitive and when it runs one.
class ScopedThreads {
 public:
  explicit ScopedThreads(int threads);
  ~ScopedThreads();
  ScopedThreads(const ScopedThreads&) = delete;
  ScopedThreads& operator=(const ScopedThreads&) = delete;

 private:
  int previous_;
};

/// A primitive that runs on bare addresses.
class Primitive {
 public:
  /// `arguments` are up to three DNNL_ARG_ values, in the order in which run() gets them.
  Primitive(const dnnl::primitive_desc_base& description, std::initializer_list<int> arguments);

  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }
  void run(std::initializer_list<void*> addresses, std::byte* scratch) const;

 private:
  struct Argument {
    int id;
    dnnl::memory::desc layout;
  };

  dnnl::primitive primitive_;
  std::vector<Argument> arguments_;  ///< The scratchpad is the last, if there is one.
  std::size_t scratch_bytes_ = 0;
};

}  // namespace braze::codegen_cpu::onednn
