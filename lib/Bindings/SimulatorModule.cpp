// loopgrad.runtime._simulator: runs an NPU's instruction stream.
#include "Simulator/Core.h"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>

namespace py = pybind11;
using namespace loopgrad::simulator;

namespace {

template <typename T>
std::vector<T> records(const std::string &bytes) {
  if (bytes.size() % sizeof(T))
    throw Fault("the instruction stream is malformed");
  std::vector<T> all(bytes.size() / sizeof(T));
  std::memcpy(all.data(), bytes.data(), bytes.size());
  return all;
}

Program makeProgram(const std::string &instructions, const std::string &registers) {
  Program program{records<Instruction>(instructions), records<Number>(registers)};
  validate(program);
  return program;
}

Simulator makeSimulator(py::buffer memory, const std::array<int64_t, spaceCount - 1> &scratchpads,
                        const std::array<int64_t, 7> &rates) {
  py::buffer_info described = memory.request(/*writable=*/true);
  std::array<int64_t, spaceCount> capacities{described.size * described.itemsize};
  std::copy(scratchpads.begin(), scratchpads.end(), capacities.begin() + 1);
  return {static_cast<char *>(described.ptr), capacities,
          std::apply([](auto... each) { return Rates{each...}; }, rates)};
}

py::tuple run(Simulator &simulator, const Program &program, std::vector<int64_t> words,
              int64_t cores, bool computes, size_t maxEvents) {
  auto poll = [] {
    if (PyErr_CheckSignals())
      throw py::error_already_set();
  };
  Usage usage = simulator.run({program, std::move(words), cores, computes, maxEvents, poll});
  py::list events;
  for (const Event &x : usage.events)
    events.append(
        py::make_tuple(x.core, pipeNames[x.pipe], opcodeNames[x.opcode], x.start, x.cycles));
  return py::make_tuple(int64_t(usage.cycles), usage.busy, usage.instructions, usage.globalBytes,
                        events);
}

template <size_t count>
std::vector<std::string> listed(const char *const (&names)[count]) {
  return {names, names + count};
}

} // namespace

PYBIND11_MODULE(_simulator, m) {
  py::register_exception<Fault>(m, "Fault");
  m.attr("PIPES") = listed(pipeNames);
  m.attr("SPACES") = listed(spaceNames);
  m.attr("OPCODES") = listed(opcodeNames);
  m.attr("FUNCTIONS") = functionNames();
  m.attr("IMMEDIATES") = immediateCount;
  m.attr("REGISTERS") = registerCount;
  py::class_<Program>(m, "Program").def(py::init(&makeProgram));
  py::class_<Simulator>(m, "Simulator")
      .def(py::init(&makeSimulator), py::keep_alive<1, 2>())
      .def("run", run);
}
