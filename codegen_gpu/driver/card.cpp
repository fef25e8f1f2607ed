#include "codegen_gpu/driver/card.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/hash.h"

namespace braze::codegen_gpu {
namespace {

/// One GPU of one vendor.
struct Place {
  const CardApi* api;
  int ordinal;

  auto operator<=>(const Place&) const = default;
};

/// Makes a GPU this thread's current one for a while.
class Current {
 public:
  explicit Current(Place place) : undo_(place.api->make_current(place.ordinal)) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    if (undo_) undo_();
  }

 private:
  std::function<void()> undo_;
};

class CardModule final : public Module {
 public:
  CardModule(Place place, Architecture architecture, const std::string& object, int kernel_count)
      : place_(place),
        architecture_(std::move(architecture)),
        images_(place.api->images_in(object)),
        kernels_(kernel_count) {
    const CardApi& api = *place.api;
    const Current current(place);
    void* module = nullptr;
    for (int k = 0; k < kernel_count; ++k) {
      if (k < std::ssize(images_))
        api.check(api.load_module(&module, images_[k].data()), "load a module");
      api.check(api.find_kernel(&kernels_[k], module, kernel_name(k).c_str()), "find a kernel");
    }
  }

  void launch(const Launch& launch) const override {
    const CardApi& api = *place_.api;
    const Current current(place_);
    void* kernel = kernels_.at(launch.kernel);
    api.allow_lds(kernel, static_cast<int>(launch.lds_bytes), architecture_);
    const int result = api.launch(kernel, launch.blocks, 1, 1, launch.threads, 1, 1,
                                  launch.lds_bytes, launch.stream, launch.arguments, nullptr);
    if (result == 0) return;
    api.check(result, fmt::format("launch {} on {} blocks of {} threads",
                                  kernel_name(launch.kernel), launch.blocks, launch.threads));
  }

 private:
  Place place_;
  Architecture architecture_;
  std::vector<std::string> images_;  ///< The driver may keep pointing into them.
  std::vector<void*> kernels_;
};

/// A status word in pinned memory, and the event that follows the kernels which may write it. Both
/// are slow to make, so they are kept for later calls, and never freed.
class CardWatch final : public FaultWatch {
 public:
  CardWatch(Place place, void* stream) : place_(place), stream_(stream), slot_(take_slot()) {}

  ~CardWatch() override {
    // After an exception, kernels that may write the word are still queued.
    if (is_pending_ && place_.api->wait_for_event(slot_.event) != 0) return;
    const std::scoped_lock lock(fork_safe_mutex<CardWatch>());
    idle_slots()[place_].push_back(slot_);
  }

  [[nodiscard]] std::int32_t* status() const override { return slot_.word; }

  void follow_checks() override {
    const Current current(place_);
    place_.api->check(place_.api->record_event(slot_.event, stream_), "record an event");
    is_pending_ = true;
  }

  std::int32_t wait_for_checks() override {
    if (!std::exchange(is_pending_, false)) return 0;
    place_.api->check(place_.api->wait_for_event(slot_.event), "finish its kernels");
    return std::atomic_ref(*slot_.word).load();
  }

 private:
  struct Slot {
    std::int32_t* word = nullptr;
    void* event = nullptr;
  };

  static std::map<Place, std::vector<Slot>>& idle_slots() {
    static auto& slots = *new std::map<Place, std::vector<Slot>>;
    return slots;
  }

  [[nodiscard]] Slot take_slot() const {
    constexpr unsigned kWithoutTiming = 2;
    const std::scoped_lock lock(fork_safe_mutex<CardWatch>());
    Slot slot;
    if (std::vector<Slot>& idle = idle_slots()[place_]; !idle.empty()) {
      slot = idle.back();
      idle.pop_back();
    } else {
      const CardApi& api = *place_.api;
      const Current current(place_);
      void* word = nullptr;
      api.check(api.allocate_pinned(&word, sizeof *slot.word), "allocate pinned memory");
      slot.word = static_cast<std::int32_t*>(word);
      api.check(api.create_event(&slot.event, kWithoutTiming), "create an event");
    }
    *slot.word = 0;
    return slot;
  }

  Place place_;
  void* stream_;
  Slot slot_;
  bool is_pending_ = false;
};

class Card final : public Gpu {
 public:
  Card(Place place, CardApi::Properties properties, DLDevice memory, bool is_synchronous)
      : place_(place),
        api_(*place.api),
        properties_(std::move(properties)),
        memory_(memory),
        is_synchronous_(is_synchronous) {}

  [[nodiscard]] const std::string& name() const override { return properties_.name; }
  [[nodiscard]] const Architecture& architecture() const override {
    return properties_.architecture;
  }
  [[nodiscard]] DLDevice memory() const override { return memory_; }
  [[nodiscard]] bool is_synchronous() const override { return is_synchronous_; }

  /// A module is never unloaded, because queued kernels and captured graphs may still use it. So
  /// loading the same code again gives the same module.
  [[nodiscard]] std::shared_ptr<const Module> load(const std::string& object,
                                                   int kernel_count) const override {
    static auto& loaded =
        *new std::map<std::pair<Place, std::string>, std::shared_ptr<const Module>>;
    const std::pair key(place_, digest_parts({object}).hex());
    const std::scoped_lock lock(fork_safe_mutex<Card>());
    std::shared_ptr<const Module>& module = loaded[key];
    if (!module)
      module = std::make_shared<const CardModule>(place_, architecture(), object, kernel_count);
    return module;
  }

  [[nodiscard]] std::unique_ptr<FaultWatch> watch_faults(void* stream) const override {
    const Current current(place_);
    int is_capturing = 0;
    api_.check(api_.is_capturing(stream, &is_capturing), "query a stream");
    return is_capturing != 0 ? nullptr : std::make_unique<CardWatch>(place_, stream);
  }

  void wait(void* stream) const override {
    const Current current(place_);
    api_.check(api_.wait_for_stream(stream), "finish its kernels");
  }

  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const override {
    const Current current(place_);
    void* memory = nullptr;
    api_.check(api_.allocate(&memory, bytes), fmt::format("allocate {} bytes", bytes));
    return {static_cast<std::byte*>(memory), [place = place_](std::byte* unused) {
              try {
                const Current owner(place);
                place.api->wait_for_gpu();
                place.api->free(unused);
              } catch (const Error&) {
                return;  // The driver has shut down, as the process is ending.
              }
            }};
  }

  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override {
    const Current current(place_);
    api_.check(api_.copy(to, from, bytes, stream), "copy a tensor");
  }

 private:
  Place place_;
  const CardApi& api_;
  CardApi::Properties properties_;
  DLDevice memory_;
  bool is_synchronous_;
};

}  // namespace

std::shared_ptr<const Gpu> open_card(const Driver& driver, const CardApi& api,
                                     const GpuRequest& request) {
  const int ordinal = request.ordinal ? *request.ordinal : api.current_ordinal();
  CardApi::Properties properties = api.describe(ordinal);
  const Architecture own = properties.architecture;
  if (!request.architecture.empty()) {
    Architecture wanted = driver.architecture(request.architecture);
    demand(wanted.processor() == own.processor(), "the target is {}, but GPU {} is a {}", wanted.id,
           ordinal, own.processor());
    // Code for a bare processor runs whatever its features, so an exported model's is found.
    if (wanted.id == own.processor()) properties.architecture = std::move(wanted);
  }
  if (request.uses_host_memory && !properties.reaches_host_memory) {
    fail(ErrorKind::Unsupported,
         "the tensors are in host memory, which GPU {} ({}) cannot reach; move them to it, or on "
         "an APU set HSA_XNACK=1",
         ordinal, own.id);
  }
  const DLDevice memory =
      request.uses_host_memory ? DLDevice{kDLCPU, 0} : DLDevice{driver.memory_type(), ordinal};
  return std::make_shared<const Card>(Place{&api, ordinal}, std::move(properties), memory,
                                      request.is_synchronous);
}

}  // namespace braze::codegen_gpu
