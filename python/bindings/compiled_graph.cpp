#include "python/bindings/compiled_graph.h"

#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "python/bindings/loan.h"
#include "python/bindings/python_host.h"
#include "runtime/executable.h"
#include "runtime/pages.h"

namespace braze::python {
namespace {

/// Some of the libraries' kernels need this of an operand, and do not check it.
constexpr std::int64_t kLibraryAlignment = 16;

bool is_empty(const DLTensor& tensor) {
  return std::find(tensor.shape, tensor.shape + tensor.ndim, 0) != tensor.shape + tensor.ndim;
}

bool lacks_memory(const DLTensor& tensor) { return tensor.data == nullptr && !is_empty(tensor); }

/// One call of a compiled graph.
class Invocation final : public PythonHost<Host> {
 public:
  Invocation(CompiledGraph& graph, const nb::list& arguments);
  nb::object run(std::span<double> step_seconds);
  /// In place of run(). Frozen inputs are arguments, so this needs no step of Python's.
  std::shared_ptr<const FrozenValues> only_freeze();

  DLTensor copy_input(int index, const DLTensor& input, const Layout& layout) override;
  void copy_back(int index, const DLTensor& /*input*/, const DLTensor& /*copy*/) override {
    Framework::copy_back(get(signature_.inputs[index]), copies_.at(index));
  }
  const FrozenValues* frozen_values(std::span<const DLTensor> inputs) override;
  void* allocate_output(int index, const Layout& layout) override;
  [[nodiscard]] bool frees_inputs() const override { return !script_.expendable.empty(); }
  void free_inputs(std::span<const int> indices) override;
  void call(const Call& call) override;
  DLTensor result(int id, int index, const Layout& layout) override;
  void release(int id, int index) override;
  [[nodiscard]] bool watches_steps() const override { return is_profiled_; }
  void enter_step(std::string_view name) override;
  void leave_step() override;

 private:
  [[nodiscard]] nb::handle get(Slot slot) const { return PyList_GetItem(slots_.ptr(), slot); }
  void set(Slot slot, nb::object value) {
    PyList_SetItem(slots_.ptr(), slot, value.release().ptr());
  }
  void run_python(nb::handle function) const {
    if (!function.is_none()) function(slots_);
  }
  [[nodiscard]] bool is_lazy(nb::handle input) const {
    return script_.inputs_may_be_lazy && framework_.is_lazy(input);
  }
  std::int64_t bind(const Signature::Symbol& symbol);
  void* allocate(const Signature::Fresh& fresh, const Layout& layout);
  void copy_argument(const Signature::Fresh& fresh, const DLTensor& argument);
  void call_borrowing(const Call& call);
  void end_loan(Loan& loan, const Signature::HostCall& signature);
  void read_weights();
  const Signature& signature_;
  const Script& script_;
  const Executable& executable_;
  FrozenWeights& frozen_weights_;
  nb::object slots_;
  std::vector<std::int64_t> symbols_;
  std::vector<DLTensor> inputs_;
  std::map<int, BorrowedTensor> copies_;    ///< By input.
  std::vector<nb::object> result_keepers_;  ///< By host call.
  std::shared_ptr<FrozenModule> module_;
  std::shared_ptr<const FrozenValues> frozen_;
  bool is_profiled_ = framework_.is_profiling();
  nb::object open_event_;  ///< Dropping it also ends it.
};

Invocation::Invocation(CompiledGraph& graph, const nb::list& arguments)
    : PythonHost(graph.framework),
      signature_(graph.signature),
      script_(graph.script),
      executable_(*graph.compiled.executable),
      frozen_weights_(graph.frozen_weights),
      slots_(nb::steal(PyList_GetSlice(script_.initial_slots.ptr(), 0, PY_SSIZE_T_MAX))),
      symbols_(signature_.symbol_count),
      inputs_(signature_.inputs.size()),
      result_keepers_(signature_.host_calls.size()) {
  if (!slots_.is_valid()) nb::raise_python_error();
  if (arguments.size() != script_.argument_count) {
    fail(ErrorKind::InvalidArgument, "the graph takes {} arguments, not {}", script_.argument_count,
         arguments.size());
  }
  Slot slot = 0;
  for (const nb::handle argument : arguments) set(slot++, nb::borrow(argument));
  PyList_SetSlice(arguments.ptr(), 0, PY_SSIZE_T_MAX, nullptr);
}

void Invocation::enter_step(std::string_view name) {
  if (!is_profiled_) return;
  const nb::gil_scoped_acquire gil;
  open_event_ = framework_.event(fmt::format("braze::{}", name));
  open_event_.attr("__enter__")();
}

void Invocation::leave_step() {
  if (!is_profiled_) return;
  const nb::gil_scoped_acquire gil;
  std::exchange(open_event_, {}).attr("__exit__")(nb::none(), nb::none(), nb::none());
}

nb::object Invocation::run(std::span<double> step_seconds) {
  run_python(script_.prologue);
  for (const Signature::Symbol& symbol : signature_.symbols) bind(symbol);
  read_weights();
  // One that is left blank does not conform, so the executable asks for a copy.
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    const nb::handle tensor = get(signature_.inputs[input]);
    if (inputs_[input].dtype.bits == 0 && !is_lazy(tensor))
      inputs_[input] = keep(executable_.updates_input(input) ? framework_.borrow(tensor)
                                                             : framework_.borrow_to_read(tensor));
    if (lacks_memory(inputs_[input])) inputs_[input] = {};
  }
  executable_.run(inputs_, symbols_, *this, framework_.thread_count(), step_seconds);
  run_python(script_.epilogue);
  nb::list results;
  for (const Slot slot : script_.results) results.append(get(slot));
  return results;
}

std::int64_t Invocation::bind(const Signature::Symbol& symbol) {
  const std::int64_t value = PyLong_AsLongLong(get(symbol.slot).ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) nb::raise_python_error();
  // The kernels' indices were simplified with this bound.
  if (symbol.least && value < *symbol.least) {
    fail(ErrorKind::Runtime, "a size is {}, but the graph was traced for sizes of {} or more",
         value, *symbol.least);
  }
  return symbols_[symbol.id] = value;
}

void Invocation::read_weights() {
  if (executable_.plan().frozen_steps.empty()) return;
  const std::vector<int>& sources = executable_.freezer().sources();
  std::vector<nb::handle> weights;
  weights.reserve(sources.size());
  for (const int input : sources) weights.push_back(get(signature_.inputs[input]));
  module_ = frozen_weights_.module_of(weights);
  const std::int64_t faults = page_fault_count();
  for (std::size_t k = 0; k < sources.size(); ++k) {
    if (!is_lazy(weights[k]))
      inputs_[sources[k]] = module_->weights[k].read(weights[k], framework_, faults);
  }
}

DLTensor Invocation::copy_input(int index, const DLTensor& /*input*/, const Layout& layout) {
  // A copy does not show whether its original has changed, so nothing made from it is kept.
  if (std::ranges::binary_search(executable_.freezer().sources(), index)) module_.reset();
  return (copies_[index] = framework_.conforming_copy(get(signature_.inputs[index]), layout))
      .tensor;
}

const FrozenValues* Invocation::frozen_values(std::span<const DLTensor> inputs) {
  if (module_) frozen_ = module_->current_values(inputs, executable_.freezer(), framework_);
  return frozen_.get();
}

std::shared_ptr<const FrozenValues> Invocation::only_freeze() {
  read_weights();
  if (executable_.freezer().accepts(inputs_)) frozen_values(inputs_);
  return frozen_;
}

void* Invocation::allocate(const Signature::Fresh& fresh, const Layout& layout) {
  set(fresh.slot, framework_.allocate(layout, fresh.offset.evaluate(symbols_)));
  return data_of(framework_.borrow(get(fresh.slot)).tensor);
}

void* Invocation::allocate_output(int index, const Layout& layout) {
  const nb::gil_scoped_acquire gil;
  return allocate(signature_.outputs[index], layout);
}

void Invocation::free_inputs(std::span<const int> indices) {
  const nb::gil_scoped_acquire gil;
  for (const int input : indices) {
    const Slot slot = signature_.inputs[input];
    if (!executable_.updates_input(input) && std::ranges::binary_search(script_.expendable, slot))
      set(slot, nb::none());
  }
}

void Invocation::copy_argument(const Signature::Fresh& fresh, const DLTensor& argument) {
  const Layout layout = layout_of(argument);
  void* copy = allocate(fresh, layout);
  if (layout.empty()) return;
  if (const Plan& plan = executable_.plan(); plan.has_device_memory()) {
    plan.device->copy(copy, data_of(argument), layout.byte_span(), stream_);
  } else {
    std::memcpy(copy, data_of(argument), layout.byte_span());
  }
}

void Invocation::call_borrowing(const Call& call) {
  const Signature::HostCall& signature = signature_.host_calls[call.id];
  Loan loan;
  try {
    for (std::size_t k = 0; k < call.arguments.size(); ++k) {
      const Signature::Fresh& fresh = signature.arguments[k];
      const DLTensor& argument = call.arguments[k];
      // The core skips a clone, which in eager may be what aligns a slice.
      const bool is_aligned_as_traced =
          reinterpret_cast<std::intptr_t>(data_of(argument)) % kLibraryAlignment == 0 ||
          fresh.offset.evaluate(symbols_) * argument.dtype.bits / 8 % kLibraryAlignment != 0;
      if (is_aligned_as_traced && !is_empty(argument)) {
        set(fresh.slot, framework_.unpack(loan.lend(argument)));
      } else {
        copy_argument(fresh, argument);
      }
    }
    run_python(PyTuple_GetItem(script_.host_calls.ptr(), call.id));
  } catch (...) {
    end_loan(loan, signature);
    throw;
  }
  end_loan(loan, signature);
}

void Invocation::end_loan(Loan& loan, const Signature::HostCall& signature) {
  for (const Signature::Fresh& fresh : signature.arguments) set(fresh.slot, nb::none());
  if (!loan.is_outstanding()) return;
  // All that an argument can lie in. Other slots may hold views of the loan itself.
  nb::list owners;
  for (const Slot slot : signature_.inputs) owners.append(get(slot));
  for (const Signature::Fresh& output : signature_.outputs) owners.append(get(output.slot));
  for (const Signature::HostCall& earlier : signature_.host_calls) {
    if (earlier.result) owners.append(get(*earlier.result));
  }
  for (const nb::object& keeper : keepers_) owners.append(keeper);
  for (const nb::object& keeper : result_keepers_) {
    if (keeper) owners.append(keeper);
  }
  for (const auto& [input, copy] : copies_) owners.append(copy.keeper);
  loan.extend(std::move(owners), frozen_);
}

void Invocation::call(const Call& call) {
  const nb::gil_scoped_acquire gil;
  const Signature::HostCall& signature = signature_.host_calls[call.id];
  if (signature.borrows) {
    call_borrowing(call);
  } else {
    // An unknown op may keep a tensor past the call, or return it.
    for (std::size_t k = 0; k < call.arguments.size(); ++k)
      copy_argument(signature.arguments[k], call.arguments[k]);
    run_python(PyTuple_GetItem(script_.host_calls.ptr(), call.id));
  }
  if (signature.defines) call.defined[0] = bind(*signature.defines);
  if (signature.result && call.wanted.empty()) set(*signature.result, nb::none());
}

DLTensor Invocation::result(int id, int /*index*/, const Layout& layout) {
  const nb::gil_scoped_acquire gil;
  const Slot slot = *signature_.host_calls[id].result;
  const nb::handle tensor = get(slot);
  const bool lazy = framework_.is_lazy(tensor);
  BorrowedTensor borrowed = lazy ? BorrowedTensor{} : framework_.borrow(tensor);
  if (lazy || lacks_memory(borrowed.tensor) ||
      !conforms(borrowed.tensor, layout, framework_.memory())) {
    borrowed = framework_.conforming_copy(tensor, layout);
    set(slot, nb::none());
  }
  result_keepers_[id] = std::move(borrowed.keeper);
  return borrowed.tensor;
}

void Invocation::release(int id, int /*index*/) {
  const nb::gil_scoped_acquire gil;
  set(*signature_.host_calls[id].result, nb::none());
  result_keepers_[id].reset();
}

std::array<nb::object*, 5> python_objects(PyObject* self) {
  Script& script = nb::inst_ptr<CompiledGraph>(self)->script;
  return {&script.source, &script.initial_slots, &script.prologue, &script.host_calls,
          &script.epilogue};
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const nb::object* object : python_objects(self)) Py_VISIT(object->ptr());
  return 0;
}

int clear(PyObject* self) {
  if (!nb::inst_ready(self)) return 0;
  for (nb::object* object : python_objects(self)) object->reset();
  return 0;
}

CompiledGraph restore(std::string loops, nb::handle signature, nb::handle script,
                      const Framework& framework, const Options& options) {
  Compiled compiled;
  {
    const nb::gil_scoped_release unlocked;
    compiled = compile_loops(std::move(loops), options, framework.memory());
  }
  return {std::move(compiled), load_signature(signature), Script(script), framework,
          options.profile};
}

void bind_reports(nb::module_& module) {
  nb::class_<Origin>(module, "Origin")
      .def_ro("op", &Origin::op)
      .def_ro("name", &Origin::name)
      .def_ro("location", &Origin::location);
  nb::class_<KernelReport>(module, "KernelReport")
      .def_ro("name", &KernelReport::name)
      .def_ro("kind", &KernelReport::kind)
      .def_ro("schedule", &KernelReport::schedule)
      .def_ro("loops", &KernelReport::loops)
      .def_ro("source", &KernelReport::source)
      .def_ro("origins", &KernelReport::origins)
      .def_ro("step", &KernelReport::step)
      .def_ro("flops", &KernelReport::flops)
      .def_ro("bytes", &KernelReport::bytes);
}

}  // namespace

Script::Script(nb::handle script)
    : source(nb::borrow(script)),
      argument_count(nb::cast<std::size_t>(script.attr("argument_count"))),
      initial_slots(nb::cast<nb::list>(script.attr("initial_slots"))),
      prologue(script.attr("prologue")),
      host_calls(nb::cast<nb::tuple>(script.attr("host_calls"))),
      epilogue(script.attr("epilogue")),
      results(nb::cast<std::vector<Slot>>(script.attr("results"))),
      expendable(nb::cast<std::vector<Slot>>(script.attr("expendable"))),
      inputs_may_be_lazy(nb::cast<bool>(script.attr("inputs_may_be_lazy"))) {}

nb::object CompiledGraph::call(const nb::list& arguments) {
  std::vector<double> seconds(profile ? compiled.executable->plan().steps.size() : 0);
  nb::object results = Invocation(*this, arguments).run(seconds);
  if (profile) {
    step_seconds.resize(seconds.size());
    for (std::size_t step = 0; step < seconds.size(); ++step) step_seconds[step] += seconds[step];
    ++profiled_calls;
  }
  return results;
}

std::shared_ptr<const FrozenValues> CompiledGraph::frozen_values(const nb::list& arguments) {
  nb::list copy;
  copy.extend(arguments);
  return Invocation(*this, copy).only_freeze();
}

void bind_compiled_graph(nb::module_& module) {
  bind_reports(module);
  static const std::array<PyType_Slot, 3> kSlots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(clear)},
       {0, nullptr}}};
  nb::class_<CompiledGraph>(module, "CompiledGraph", nb::type_slots(kSlots.data()),
                            nb::is_weak_referenceable())
      .def("__call__", &CompiledGraph::call)
      .def_static("restore", &restore)
      .def_prop_ro("loops", [](const CompiledGraph& self) { return self.compiled.loops; })
      .def_prop_ro("cache_keys", [](const CompiledGraph& self) { return self.compiled.cache_keys; })
      .def_prop_ro("signature", [](const CompiledGraph& self) { return save(self.signature); })
      .def_prop_ro("script", [](const CompiledGraph& self) { return self.script.source; })
      .def_prop_ro("_boxed_call", [](const CompiledGraph&) { return true; })
      .def_prop_ro("kernels", [](const CompiledGraph& self) { return self.compiled.kernels; })
      .def_prop_ro("fusion_refusals",
                   [](const CompiledGraph& self) { return self.compiled.fusion_refusals; })
      .def_prop_ro("seconds", [](const CompiledGraph& self) { return self.compiled.seconds; })
      .def_rw("step_seconds", &CompiledGraph::step_seconds)
      .def_rw("profiled_calls", &CompiledGraph::profiled_calls);
}

}  // namespace braze::python
