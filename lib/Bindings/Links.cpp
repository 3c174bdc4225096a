#include "Bindings/Links.h"

#include "Bindings/Daemons.h"

#include <pybind11/stl.h>

#include <cstring>

namespace py = pybind11;

namespace loopgrad {
namespace {

using Api = py::detail::npy_api;

py::object checked(PyObject *made) {
  if (!made)
    throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

/// A copy, since Python may keep it after the buffer has been reused.
py::object load(const Callback::Operand &operand, Slot *&slot) {
  const auto &[dtype, rank] = operand;
  Slot *first = slot++;
  if (!rank)
    return checked(
        Api::get().PyArray_Scalar_(reinterpret_cast<char *>(first), dtype.ptr(), nullptr));
  std::vector<py::ssize_t> extents(*rank);
  for (py::ssize_t &extent : extents)
    extent = slot++->integer;
  py::array array(dtype, extents);
  std::memcpy(array.mutable_data(), first->pointer, array.nbytes());
  return std::move(array);
}

void run(const Callback &callback, Slot *slot) {
  py::tuple arguments(callback.inputs.size() + callback.outs.size());
  size_t count = 0;
  for (const Callback::Operand &input : callback.inputs)
    arguments[count++] = load(input, slot);
  std::vector<std::tuple<void *, py::array, py::ssize_t>> outs;
  for (const Callback::Operand &out : callback.outs) {
    void *buffer = slot->pointer;
    py::array array = load(out, slot);
    outs.emplace_back(buffer, array, array.nbytes());
    arguments[count++] = array;
  }
  py::object results =
      checked(callOrPark(PyObject_CallObject, callback.function.ptr(), arguments.ptr()));
  for (const auto &[buffer, array, bytes] : outs)
    std::memcpy(buffer, array.data(), std::min(bytes, array.nbytes()));
  count = 0;
  for (const py::dtype &dtype : callback.scalars) {
    py::array value = dtype.attr("type")(results[py::int_(count++)]);
    std::memcpy(slot++, value.data(), value.nbytes());
  }
}

const char *callPython(Call *call, const Slot *data, Slot *frame) {
  PyGILState_STATE state = callOrPark(PyGILState_Ensure);
  try {
    run(*static_cast<const Callback *>(data->pointer), frame);
  } catch (py::error_already_set &error) {
    error.restore();
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  }
  bool hasRaised = PyErr_Occurred();
  PyGILState_Release(state);
  if (hasRaised)
    call->stop(Outcome::Raised, 0);
  return nullptr;
}

Link native(const std::string &name, const std::vector<int64_t> &data, bool isOutput) {
  Link link{findForeign(name), {}, isOutput};
  if (!link.function)
    throw py::value_error("there is no native function '" + name + "'");
  for (int64_t word : data)
    link.data.push_back({word});
  return link;
}

/// For a device's host program. Returns the function's message if it fails.
const char *callNative(const std::string &name, const std::vector<int64_t> &data,
                       py::array_t<int64_t, py::array::c_style> frame, int threads) {
  Link link = native(name, data, false);
  Call call(threads, 0, [] { return false; });
  call.links = &link;
  auto *slots = reinterpret_cast<Slot *>(frame.mutable_data());
  Entry entry = [](Call *call, const Slot *, Slot *frame) {
    call->services.foreign(call, 0, frame);
  };
  PyThreadState *state = PyEval_SaveThread();
  Outcome outcome = call.run(entry, nullptr, slots);
  callOrPark(PyEval_RestoreThread, state);
  if (outcome == Outcome::OutOfMemory)
    throw std::bad_alloc();
  return call.failure;
}

} // namespace

void Links::add(size_t check, Link link) {
  links.resize(std::max(links.size(), check + 1));
  links[check] = std::move(link);
}

void Links::addNative(size_t check, bool isOutput, const std::string &name,
                      const std::vector<int64_t> &data) {
  add(check, native(name, data, isOutput));
}

void Links::addCallback(size_t check, bool isOutput, Callback callback) {
  Slot data;
  data.pointer = callbacks.emplace_back(std::make_shared<Callback>(std::move(callback))).get();
  add(check, {callPython, {data}, isOutput});
}

void defineLinks(py::module_ &module) {
  using Operands = std::vector<Callback::Operand>;
  module.def("call_native", callNative);
  py::class_<Links>(module, "Links")
      .def(py::init<>())
      .def("add_native", &Links::addNative)
      .def("add_callback", [](Links &links, size_t check, bool isOutput, py::object function,
                              Operands inputs, Operands outs, std::vector<py::dtype> scalars) {
        links.addCallback(check, isOutput, {function, inputs, outs, scalars});
      });
}

} // namespace loopgrad
