#include "codegen_gpu/driver/emulator/emulator.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "codegen/jit/loaded_code.h"
#include "codegen_gpu/driver/emulator/machine.h"
#include "runtime/scratch_pool.h"
#include "support/error.h"
#include "support/fork_safe_mutex.h"

// swapcontext() makes a system call, and a matmul switches every few dozen instructions.
extern "C" void braze_switch_stack(void** save, void* next);
asm(R"(
  .pushsection .text
  .globl braze_switch_stack
  .hidden braze_switch_stack
  .type braze_switch_stack, @function
braze_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .size braze_switch_stack, . - braze_switch_stack
  .popsection
)");

namespace braze::codegen_gpu {
namespace {

using emulated::Stop;

constexpr std::size_t kSavedRegisters = 6;
/// Not a power of two, so that the stacks' tops fall in different sets of the cache.
constexpr std::size_t kStackBytes = 65536 + 320;
/// As a float of any width this is NaN, and as an integer -1.
constexpr char kPoison = -1;

/// One launch.
class Grid {
 public:
  Grid(const Launch& launch, emulated::Machine& machine, void* thread_start, std::byte* stacks,
       std::uint32_t wave, std::uint32_t seed)
      : launch_(launch),
        machine_(machine),
        thread_start_(thread_start),
        stacks_(stacks),
        wave_(wave),
        is_shuffled_(seed != 0),
        random_(seed),
        threads_(launch.threads) {}

  void run(char* lds) {
    const std::span guard(lds + launch_.lds_bytes, emulated::kLdsGuardBytes);
    std::ranges::fill(guard, kPoison);
    for (const std::uint32_t block : order_of(launch_.blocks)) {
      machine_.block_index.x = block;
      std::fill_n(lds, launch_.lds_bytes, kPoison);
      run_block();
    }
    require(std::ranges::count(guard, kPoison) == std::ssize(guard), "it writes past its LDS");
  }

 private:
  void require(bool holds, std::string_view problem) const {
    ensure(holds, "{} fails in the emulator: {}", kernel_name(launch_.kernel), problem);
  }

  std::vector<std::uint32_t> order_of(std::uint32_t count) {
    std::vector<std::uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (is_shuffled_) std::ranges::shuffle(order, random_);
    return order;
  }

  void run_block() {
    for (std::size_t k = 0; k < threads_.size(); ++k) {
      // What braze_switch_stack pops, and then a return address that is never used.
      auto* top = reinterpret_cast<void**>(stacks_ + (k + 1) * kStackBytes);
      top[-1] = nullptr;
      top[-2] = thread_start_;
      threads_[k] = {top - 2 - kSavedRegisters, Stop::AtBarrier, 0};
    }
    const std::vector<std::uint32_t> lanes = order_of(wave_);
    while (threads_.front().stop != Stop::AtEnd) {
      for (const std::uint32_t wave : order_of(launch_.threads / wave_))
        run_wave(wave * wave_, lanes);
      require(stop_alike(threads_), "some threads end while others wait at a barrier");
    }
  }

  /// Up to the next barrier, whatever the other waves have yet to do.
  void run_wave(std::uint32_t first, std::span<const std::uint32_t> lanes) {
    do {
      for (const std::uint32_t lane : lanes) {
        machine_.thread_index.x = first + lane;
        machine_.thread = &threads_[first + lane];
        braze_switch_stack(&machine_.scheduler_stack, machine_.thread->stack);
      }
      if (machine_.problem != nullptr) require(false, machine_.problem);
      require(stop_alike(std::span(threads_).subspan(first, wave_)),
              "only some lanes of a wave reach a shuffle, a matrix instruction or a barrier");
    } while (threads_[first].stop == Stop::AtWaveOperation);
  }

  static bool stop_alike(std::span<const emulated::Thread> threads) {
    return std::ranges::count(threads, threads[0].stop, &emulated::Thread::stop) ==
           std::ssize(threads);
  }

  const Launch& launch_;
  emulated::Machine& machine_;
  void* thread_start_;
  std::byte* stacks_;
  std::uint32_t wave_;
  bool is_shuffled_;
  std::minstd_rand random_;
  std::vector<emulated::Thread> threads_;
};

class Emulator final : public Module {
 public:
  Emulator(std::string_view object, int kernel_count, const Architecture& architecture,
           std::uint32_t seed)
      : code_(object),
        wave_(architecture.wave),
        lds_bytes_(architecture.block_lds_bytes),
        seed_(seed) {
    for (int k = 0; k < kernel_count; ++k) {
      kernels_.push_back(reinterpret_cast<void (*)(void**)>(code_.symbol(emulated_entry_name(k))));
    }
  }

  void launch(const Launch& launch) const override {
    ensure(launch.threads > 0 && launch.threads <= emulated::kMostThreads &&
               launch.threads % wave_ == 0 &&
               launch.lds_bytes <= std::min(lds_bytes_, emulated::kLdsBytes),
           "this GPU cannot run blocks of {} threads with {} bytes of LDS", launch.threads,
           launch.lds_bytes);
    const Scratch stacks(launch.threads * kStackBytes);
    // The machine and LDS are global variables of the loaded code.
    const std::scoped_lock lock(fork_safe_mutex<Emulator>());
    auto& machine = *static_cast<emulated::Machine*>(code_.symbol("braze_machine"));
    machine.block_size.x = launch.threads;
    machine.grid_size.x = launch.blocks;
    machine.kernel = kernels_.at(launch.kernel);
    machine.arguments = launch.arguments;
    machine.problem = nullptr;
    machine.switch_stack = braze_switch_stack;
    Grid(launch, machine, code_.symbol("braze_run_thread"), stacks.data(), wave_, seed_)
        .run(static_cast<char*>(code_.symbol("lds")));
  }

 private:
  LoadedCode code_;
  std::uint32_t wave_;
  std::uint32_t lds_bytes_;
  std::uint32_t seed_;
  std::vector<void (*)(void**)> kernels_;
};

}  // namespace

std::string emulated_entry_name(int kernel) { return "emulate_" + kernel_name(kernel); }

std::shared_ptr<const Module> load_emulated(std::string_view object, int kernel_count,
                                            const Architecture& architecture, std::uint32_t seed) {
  return std::make_shared<const Emulator>(object, kernel_count, architecture, seed);
}

}  // namespace braze::codegen_gpu
