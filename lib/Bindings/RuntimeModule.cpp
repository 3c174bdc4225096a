// loopgrad.runtime._native: calls compiled code on NumPy arrays and Python scalars.
#include "Bindings/Daemons.h"
#include "Bindings/Links.h"
#include "Runtime/Call.h"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>
#include <pthread.h>

namespace py = pybind11;
using namespace loopgrad;

namespace {

using Api = py::detail::npy_api;
using Shape = std::vector<py::ssize_t>; // -1 marks a dynamic extent.
using Description = std::pair<py::dtype, std::optional<Shape>>;
using Strides =
    std::vector<std::optional<py::ssize_t>>; // In elements. Any stride fits an empty one.

// Smaller results are copied into NumPy's memory, which is cheaper than lending ours.
constexpr size_t lendFrom = 4096;

/// An array of run-time length that is on the stack if it is short. Allocating would take a good
/// part of a small call's time.
template <typename Item>
class SmallArray {
public:
  explicit SmallArray(size_t count) : many(count > std::size(few) ? count : 0) {}

  Item *data() { return many.empty() ? few : many.data(); }
  Item &operator[](size_t k) { return data()[k]; }

private:
  Item few[12] = {};
  std::vector<Item> many;
};

/// An argument or a result: a scalar, or an array if it has a shape.
struct Port {
  explicit Port(const Description &description)
      : dtype(description.first), shape(description.second), kind(dtype.kind()),
        narrow(dtype.itemsize() == 4) {}

  size_t slots() const {
    return 1 + (shape ? std::count(shape->begin(), shape->end(), -1) : 0) +
           std::count(strides.begin(), strides.end(), std::nullopt);
  }

  /// Writes `value` at `slot`. Returns the array that the slots point into, if any.
  py::object store(py::handle value, Slot *&slot) const {
    if (shape)
      return storeArray(value, slot);
    if (kind == 'f' && narrow)
      slot->real32 = float(PyFloat_AsDouble(value.ptr()));
    else if (kind == 'f')
      slot->real = PyFloat_AsDouble(value.ptr());
    else if (kind == 'b')
      slot->boolean = PyObject_IsTrue(value.ptr());
    else if (kind == 'u')
      slot->integer = PyLong_AsUnsignedLongLongMask(value.ptr());
    else // The machine is little-endian, so a narrower integer is at the start of this one.
      slot->integer = PyLong_AsLongLong(value.ptr());
    if (PyErr_Occurred())
      throw py::error_already_set();
    ++slot;
    return {};
  }

  py::object load(Call &call, const Slot *&slot) const {
    const Slot &first = *slot++;
    if (!shape) {
      if (kind == 'b')
        return py::bool_(first.boolean);
      if (kind == 'f')
        return py::float_(narrow ? first.real32 : first.real);
      int spare = 64 - 8 * dtype.itemsize();
      uint64_t top = uint64_t(first.integer) << spare;
      return kind == 'u' ? py::int_(top >> spare) : py::int_(int64_t(top) >> spare);
    }
    SmallArray<Py_intptr_t> extents(shape->size());
    for (size_t axis = 0; axis < shape->size(); ++axis)
      extents[axis] = (*shape)[axis] < 0 ? slot++->integer : (*shape)[axis];
    if (Block::of(first.pointer)->bytes < lendFrom) {
      py::array copy = newArray(extents.data(), nullptr);
      std::memcpy(copy.mutable_data(), first.pointer, copy.nbytes()); // NumPy's releases the GIL.
      return std::move(copy);
    }
    // pybind11's capsules save and restore Python's error state as they die, which is slow.
    auto owner = py::reinterpret_steal<py::object>(
        PyCapsule_New(Block::of(first.pointer), nullptr, [](PyObject *capsule) {
          pool::giveBack(static_cast<Block *>(PyCapsule_GetPointer(capsule, nullptr)));
        }));
    if (!owner)
      throw py::error_already_set();
    call.detach(first.pointer);
    py::array lent = newArray(extents.data(), first.pointer);
    Api::get().PyArray_SetBaseObject_(lent.ptr(), owner.release().ptr());
    return std::move(lent);
  }

  /// Those of an argument that is not in C order.
  Strides strides;

private:
  /// An array in C order. Without `data`, it has memory of its own.
  py::array newArray(Py_intptr_t *extents, void *data) const {
    const Api &api = Api::get();
    PyObject *made =
        api.PyArray_NewFromDescr_(api.PyArray_Type_, dtype.inc_ref().ptr(), shape->size(), extents,
                                  nullptr, data, data ? Api::NPY_ARRAY_WRITEABLE_ : 0, nullptr);
    if (!made)
      throw py::error_already_set();
    return py::reinterpret_steal<py::array>(made);
  }

  /// The value itself if the code can read it, and otherwise a copy.
  py::array asArray(py::handle value) const {
    // It may start at any address, as the weights in a mapped file do. x86-64 and AArch64 load
    // from there, and the code never claims the alignment of a whole vector for an argument.
    int order = strides.empty() ? Api::NPY_ARRAY_C_CONTIGUOUS_ : 0;
    if (Py_TYPE(value.ptr()) == Api::get().PyArray_Type_) { // Asking NumPy takes far longer.
      const auto *given = py::detail::array_proxy(value.ptr());
      if (given->descr == dtype.ptr() && (given->flags & order) == order)
        return py::reinterpret_borrow<py::array>(value);
    }
    // NumPy releases the GIL while it copies.
    auto array = py::reinterpret_steal<py::array>(callOrPark(
        Api::get().PyArray_FromAny_, value.ptr(), dtype.inc_ref().ptr(), 0, 0, order, nullptr));
    if (!array)
      throw py::error_already_set();
    return array;
  }

  py::object storeArray(py::handle value, Slot *&slot) const {
    py::array array = asArray(value);
    bool fits = size_t(array.ndim()) == shape->size();
    slot++->pointer = const_cast<void *>(array.data());
    for (size_t axis = 0; fits && axis < shape->size(); ++axis) {
      if ((*shape)[axis] < 0)
        slot++->integer = array.shape(axis);
      else
        fits = (*shape)[axis] == array.shape(axis);
    }
    if (!fits)
      throw py::value_error("an array does not have the shape that the code was compiled for");
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      py::ssize_t bytes = array.strides(axis),
                  stride = strides[axis].value_or(bytes / array.itemsize());
      if (array.shape(axis) > 1 && stride * array.itemsize() != bytes)
        throw py::value_error("an array does not have the strides that the code was compiled for");
      if (!strides[axis])
        slot++->integer = stride;
    }
    return std::move(array);
  }

  py::dtype dtype;
  std::optional<Shape> shape;
  char kind;
  bool narrow;
};

/// The thread that runs Python's signal handlers.
unsigned long mainThread;

bool signalRaised() {
  if (PyThread_get_thread_ident() != mainThread)
    return false;
  py::gil_scoped_acquire gil;
  return PyErr_CheckSignals() != 0;
}

class Function {
public:
  /// `owner` keeps the code alive. `explain` raises the exception for a failed check's number,
  /// notes and message. `layouts` has the strides of the arguments that are not in C order.
  Function(uint64_t address, py::object owner, const std::vector<Description> &arguments,
           const std::vector<Description> &results, py::function explain, int threads,
           size_t memoryLimit, const std::map<size_t, Strides> &layouts, const Links &links)
      : entry(reinterpret_cast<Entry>(address)), owner(std::move(owner)),
        arguments(arguments.begin(), arguments.end()), results(results.begin(), results.end()),
        explain(std::move(explain)), links(links), threads(threads), memoryLimit(memoryLimit) {
    for (const auto &[number, strides] : layouts)
      this->arguments.at(number).strides = strides;
    for (const Port &port : this->arguments)
      slots += port.slots();
    for (const Port &port : this->results)
      slots += port.slots();
  }

  py::list call(const py::list &values) const {
    Call call(threads, memoryLimit, signalRaised);
    return run(call, values);
  }

  /// The results, the counters, and for each budget: its check, its peak, the least that
  /// would do, and its loops' usage.
  py::tuple observe(const py::list &values) const {
    Call call(threads, memoryLimit, signalRaised);
    py::list outputs = run(call, values), budgets;
    for (const auto &budget : call.budgets) {
      py::list loops;
      for (const Budget::Usage &used : budget->usage)
        loops.append(py::make_tuple(used.steps, used.replayed, used.checkpoints,
                                    used.checkpointBytes, used.tapeBytes));
      budgets.append(py::make_tuple(budget->settings.check, budget->peak, budget->least, loops));
    }
    return py::make_tuple(outputs, call.counters, budgets);
  }

private:
  py::list run(Call &call, const py::list &values) const {
    if (values.size() != arguments.size())
      throw py::type_error("the number of arguments is not what the code was compiled for");
    SmallArray<Slot> frame(slots);
    SmallArray<py::object> arrays(arguments.size());
    Slot *next = frame.data();
    for (size_t k = 0; k < arguments.size(); ++k)
      arrays[k] = arguments[k].store(values[k], next);

    call.links = links.table();
    PyThreadState *state = PyEval_SaveThread();
    Outcome outcome = call.run(entry, frame.data(), next);
    callOrPark(PyEval_RestoreThread, state);
    if (outcome != Outcome::Returned)
      raise(outcome, call);

    const Slot *slot = next;
    py::list outputs(results.size());
    for (size_t k = 0; k < results.size(); ++k)
      outputs[k] = results[k].load(call, slot);
    return outputs;
  }

  [[noreturn]] void raise(Outcome outcome, const Call &call) const {
    if (outcome == Outcome::CheckFailed) {
      py::tuple failure = py::make_tuple(call.detail, call.notes, call.failure);
      Py_XDECREF(callOrPark(PyObject_CallObject, explain.ptr(), failure.ptr()));
    }
    if (outcome == Outcome::OutOfMemory)
      PyErr_Format(PyExc_MemoryError,
                   "compiled code ran out of memory: its arrays and tapes need at least %llu MiB",
                   static_cast<unsigned long long>(call.detail) >> 20);
    if (outcome == Outcome::EmptyTape)
      PyErr_SetString(PyExc_IndexError, "pop from an empty tape");
    throw py::error_already_set();
  }

  Entry entry;
  py::object owner;
  std::vector<Port> arguments, results;
  py::function explain;
  Links links;
  int threads;
  size_t memoryLimit, slots = 0;
};

/// `Function::call` as a plain function of Python's C API. pybind11's dispatch would take as long
/// as all the rest of a small call.
py::object callOf(py::object function) {
  struct Target {
    py::object owner;
    const Function &function;
  };
  static PyMethodDef method = {
      "call",
      [](PyObject *self, PyObject *values) -> PyObject * {
        try {
          if (!PyList_Check(values))
            throw py::type_error("the arguments must be in a list");
          auto *target = static_cast<Target *>(PyCapsule_GetPointer(self, nullptr));
          return target->function.call(py::reinterpret_borrow<py::list>(values)).release().ptr();
        } catch (py::error_already_set &error) {
          error.restore();
        } catch (const py::builtin_exception &error) {
          error.set_error();
        } catch (const std::bad_alloc &) {
          PyErr_NoMemory();
        } catch (const std::exception &error) {
          PyErr_SetString(PyExc_RuntimeError, error.what());
        }
        return nullptr;
      },
      METH_O, nullptr};
  py::capsule target(new Target{function, function.cast<const Function &>()},
                     [](void *each) { delete static_cast<Target *>(each); });
  if (PyObject *made = PyCFunction_New(&method, target.ptr()))
    return py::reinterpret_steal<py::object>(made);
  throw py::error_already_set();
}

/// Stores in `target` the elements in which `after` differs from `before`, if all are dense arrays
/// of one type and size. Returns whether they are.
bool merge(py::handle target, py::handle before, py::handle after) {
  for (py::handle each : {target, before, after})
    if (!py::isinstance<py::array>(each))
      return false;
  auto to = py::reinterpret_borrow<py::array>(target),
       was = py::reinterpret_borrow<py::array>(before),
       is = py::reinterpret_borrow<py::array>(after);
  for (const py::array *each : {&to, &was, &is})
    if (!(each->flags() & py::array::c_style) || each->size() != to.size() ||
        !(each->dtype().is(to.dtype()) || each->dtype().equal(to.dtype())))
      return false;
  mergeChanges(to.mutable_data(), was.data(), is.data(), to.size(), to.itemsize());
  return true;
}

} // namespace

PYBIND11_MODULE(_native, m) {
  mainThread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { mainThread = PyThread_get_thread_ident(); });

  m.attr("SCRATCH_BYTES") = scratchBytes;
  m.def("kept_bytes", pool::keptBytes);
  m.def("release_kept", pool::trim);
  m.def("set_control_groups", pool::setControlGroups);
  m.def("machine_bytes", pool::machineBytes);
  m.def("available_bytes", pool::availableBytes);
  m.def("merge", merge);
  defineLinks(m);
  py::class_<Function>(m, "Function")
      .def(py::init<uint64_t, py::object, const std::vector<Description> &,
                    const std::vector<Description> &, py::function, int, size_t,
                    const std::map<size_t, Strides> &, const Links &>(),
           py::arg("address"), py::arg("owner"), py::arg("arguments"), py::arg("results"),
           py::arg("explain"), py::arg("threads"), py::arg("memory_limit"),
           py::arg("layouts") = std::map<size_t, Strides>(), py::arg("links") = Links())
      .def_property_readonly("call", callOf)
      .def("observe", &Function::observe);
}
