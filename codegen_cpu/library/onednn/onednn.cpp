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

dnnl::memory::data_type data_type_of(DType dtype) {
  using enum dnnl::memory::data_type;
  return dtype == DType::BF16 ? bf16 : dtype == DType::F16 ? f16 : f32;
}

bool has(dnnl::cpu_isa level) {
  const auto bits = static_cast<unsigned>(level);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

enum class HalfUnit : std::uint8_t { None, AmdBf16, AmxBf16, AmxF16 };

HalfUnit half_unit(Isa isa) {
  if (isa != Isa::Avx512) return HalfUnit::None;
  if (has(dnnl::cpu_isa::avx512_core_amx_fp16)) return HalfUnit::AmxF16;
  if (has(dnnl::cpu_isa::avx512_core_amx)) return HalfUnit::AmxBf16;
  const bool is_fast = host_has_fast_bf16(isa) && has(dnnl::cpu_isa::avx512_core_bf16);
  return is_fast ? HalfUnit::AmdBf16 : HalfUnit::None;
}

}  // namespace

bool takes_half_gemm(DType dtype, std::int64_t rows, std::optional<std::int64_t> depth, Isa isa) {
  constexpr std::int64_t kLeastRows = 32;
  constexpr std::int64_t kTileDepth = 32;
  const HalfUnit unit = half_unit(isa);
  if (unit == HalfUnit::None || rows < kLeastRows) return false;
  if (dtype == DType::F16 && unit != HalfUnit::AmxF16) return false;
  // oneDNN fills a partial tile of AMX from the next row, whose NaN then spreads to this one.
  return unit == HalfUnit::AmdBf16 || (depth && *depth % kTileDepth == 0);
}

std::string_view half_instructions(Isa isa) {
  constexpr std::array kNames = {"none", "AVX-512 BF16", "AMX-BF16", "AMX-FP16"};
  return kNames.at(static_cast<std::size_t>(half_unit(isa)));
}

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
  return {layout.sizes, data_type_of(layout.dtype), layout.strides};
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
