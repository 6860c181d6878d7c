#include <algorithm>

#include "bindings.h"

namespace ingot::python {
namespace {

std::function<void(const Job&)> callback_of(const nb::callable& function) {
  return [shared = share(function)](const Job& job) {
    if (Py_IsInitialized() == 0) return;
    const Lock lock;
    const nb::object argument = nb::cast(job, nb::rv_policy::copy);
    or_sleep_until_exit([&] {
      PyObject* result = PyObject_CallFunctionObjArgs(shared->ptr(), argument.ptr(), nullptr);
      if (!result) PyErr_WriteUnraisable(shared->ptr());
      Py_XDECREF(result);
    });
  };
}

Job add_job(Executable& executable, const nb::dict& inputs, const nb::dict& out, bool staged,
            const std::optional<Job>& before, const std::optional<Job>& after, const std::vector<Job>& wait_for,
            const nb::callable& on_done) {
  TensorMap tensors = tensors_of(inputs);
  for (const Port& port : executable.engine().outputs()) {
    const bool is_input = std::ranges::count(executable.engine().inputs(), port.name, &Port::name) > 0;
    if (tensors.contains(port.name) && !is_input) {
      throw Error(ErrorCode::invalid_argument, "'" + port.name + "' is an output: give it in 'out'");
    }
  }
  for (const auto& [key, array] : out) {
    const nb::str name(key);
    tensors.emplace(name.c_str(), std::get<Tensor>(memory_of(array, name.c_str(), Access::write)));
  }
  const JobOptions options{before.value_or(Job()), after.value_or(Job()), wait_for, callback_of(on_done)};
  return unlocked([&] { return staged ? executable.stage(tensors, options) : executable.submit(tensors, options); });
}

}  // namespace

void bind_executor(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def("outputs", [](const Job& job) { return to_numpy(unlocked([&] { return job.outputs(); })); })
      .def("cancel", &Job::cancel, Unlocked());

  nb::class_<Executable>(module, "Executable")
      .def("add_job", &add_job, "inputs"_a, "out"_a, "staged"_a, "before"_a.none(), "after"_a.none(), "wait_for"_a,
           "on_done"_a);

  nb::class_<ExecutorOptions>(module, "ExecutorOptions")
      .def(nb::init<std::string, int, std::vector<int>, size_t, bool>(), "device"_a, "cores"_a, "cpus"_a,
           "queue_limit"_a, "wait_when_full"_a);

  nb::class_<Executor>(module, "Executor")
      .def(nb::init<const ExecutorOptions&>(), Unlocked())
      .def_static("partition", &Executor::partition, Unlocked())
      .def("prepare", &Executor::prepare, Unlocked())
      .def("trigger", &Executor::trigger, Unlocked())
      .def("wait", &Executor::wait, Unlocked())
      .def("shutdown", &Executor::shutdown, Unlocked())
      .def("abort", &Executor::abort, Unlocked())
      .def_prop_ro("device", [](const Executor& self) { return to_string(self.device()); })
      .def_prop_ro("cores", &Executor::cores)
      .def_prop_ro("cpus", &Executor::cpus);
}

}  // namespace ingot::python
