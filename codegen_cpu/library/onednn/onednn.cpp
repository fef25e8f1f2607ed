#include "codegen_cpu/library/onednn/onednn.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <array>
#include <memory>
#include <string_view>

#include "runtime/team.h"

namespace braze::codegen_cpu::onednn {
namespace {

constexpr std::size_t kMaxArguments = 4;
constexpr double kMultiplyAddsPerCycle = 16;
/// Enough for repeated layers to share code. Bound steps keep their own primitives anyway.
constexpr int kCachedPrimitives = 32;

struct DestroyMemory {
  void operator()(dnnl_memory_t memory) const { dnnl_memory_destroy(memory); }
};

}  // namespace

const dnnl::engine& engine() {
  // Never destroyed: primitives and streams may outlive the statics.
  static const auto* const cpu = [] {
    dnnl::set_primitive_cache_capacity(kCachedPrimitives);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return result;
}

dnnl::memory::desc describe(const Layout& layout) {
  return {layout.sizes, dnnl::memory::data_type::f32, layout.strides};
}

bool is_reference(const dnnl::primitive_desc_base& description) {
  return std::string_view(description.impl_info_str()).find("ref") != std::string_view::npos;
}

void check(dnnl_status_t status, const char* action) {
  if (status == dnnl_success) return;
  fail(status == dnnl_out_of_memory ? ErrorKind::OutOfMemory : ErrorKind::Internal,
       "oneDNN could not {}: {}", action, dnnl_status2str(status));
}

int threads_for(double multiply_adds, int threads) {
  return useful_threads(as_cycles(multiply_adds / kMultiplyAddsPerCycle), threads) > 1 ? threads
                                                                                       : 1;
}

ScopedThreads::ScopedThreads(int threads) : previous_(omp_get_max_threads()) {
  if (threads != previous_) omp_set_num_threads(threads);
}

ScopedThreads::~ScopedThreads() {
  if (omp_get_max_threads() != previous_) omp_set_num_threads(previous_);
}

Primitive::Primitive(const dnnl::primitive_desc_base& description,
                     std::initializer_list<int> arguments)
    : scratch_bytes_(description.scratchpad_desc().get_size()) {
  ensure(arguments.size() < kMaxArguments, "too many arguments for a oneDNN primitive");
  dnnl_primitive_t primitive = nullptr;
  check(dnnl_primitive_create(&primitive, description.get()), "make a primitive");
  primitive_.reset(primitive);
  for (const int id : arguments) {
    arguments_.push_back({id, description.query_md(dnnl::query::exec_arg_md, id)});
  }
  if (scratch_bytes_ > 0) {
    arguments_.push_back({DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()});
  }
}

void Primitive::run(std::initializer_list<void*> addresses, std::byte* scratch) const {
  thread_local const dnnl::stream stream(engine());
  // A memory object holds an address, so concurrent calls cannot share one.
  std::array<std::unique_ptr<dnnl_memory, DestroyMemory>, kMaxArguments> memories;
  std::array<dnnl_exec_arg_t, kMaxArguments> arguments{};
  for (std::size_t k = 0; k < arguments_.size(); ++k) {
    void* address = k < addresses.size() ? addresses.begin()[k] : scratch;
    dnnl_memory_t memory = nullptr;
    check(dnnl_memory_create(&memory, arguments_[k].layout.get(), engine().get(), address),
          "wrap a tensor");
    memories[k].reset(memory);
    arguments[k] = {arguments_[k].id, memory};
  }
  check(dnnl_primitive_execute(primitive_.get(), stream.get(), static_cast<int>(arguments_.size()),
                               arguments.data()),
        "run a primitive");
}

}  // namespace braze::codegen_cpu::onednn
