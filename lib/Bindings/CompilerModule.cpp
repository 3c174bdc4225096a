// loopgrad.ir._compiler. Import mlir.ir first: that loads the libraries this module needs.
#include "Compiler/Compiler.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;
using namespace loopgrad;

namespace {

constexpr const char *contextCapsule = "mlir.ir.Context._CAPIPtr";
constexpr const char *operationCapsule = "mlir.ir.Operation._CAPIPtr";

void *unwrap(py::handle object, const char *name) {
  void *pointer = PyCapsule_GetPointer(object.attr("_CAPIPtr").ptr(), name);
  if (!pointer)
    throw py::error_already_set();
  return pointer;
}

void check(const std::string &problem) {
  if (!problem.empty())
    throw std::runtime_error(problem);
}

using Strings = std::tuple<std::string, std::string, std::string>;

void registerPythonPass(std::string name, std::string help, const std::vector<Strings> &options,
                        py::function run) {
  PassDefinition definition{std::move(name), std::move(help), {}, {}};
  for (const auto &[option, text, initial] : options)
    definition.options.push_back({option, text, initial});
  definition.run = [run](void *context, void *module, const PassOptions &values) {
    py::gil_scoped_acquire gil;
    try {
      return run(py::capsule(context, contextCapsule), py::capsule(module, operationCapsule),
                 values)
          .cast<bool>();
    } catch (py::error_already_set &error) { // MLIR's frames cannot be unwound.
      error.discard_as_unraisable(run);
      return false;
    }
  };
  registerPass(std::move(definition));
}

/// Machine code linked into this process, until this object dies.
struct Library {
  Library(const py::bytes &object, const std::string &symbol) {
    void *opened = nullptr;
    std::string problem = loadObject(object, symbol, opened, address);
    handle.reset(opened);
    check(problem);
  }

  std::unique_ptr<void, void (*)(void *)> handle{nullptr, unloadObject};
  uint64_t address = 0;
};

} // namespace

PYBIND11_MODULE(_compiler, m) {
  m.attr("LLVM_VERSION") = llvmVersion();
  m.def("load_dialects", [](py::handle context) { loadDialects(unwrap(context, contextCapsule)); });
  m.def("drop_references", [](py::handle op) { dropReferences(unwrap(op, operationCapsule)); });
  m.def("register_pass", registerPythonPass);
  m.def("parse_driver_arguments",
        [](std::vector<std::string> arguments, const std::string &overview) {
          DriverFiles files = parseDriverArguments(std::move(arguments), overview);
          return std::pair(py::bytes(files.input), py::bytes(files.output));
        });
  m.def("run_driver", [](const std::string &name, const std::string &input) {
    std::string output;
    bool succeeded;
    {
      py::gil_scoped_release released;
      succeeded = runDriver(name, input, output);
    }
    return std::pair(succeeded, py::bytes(output));
  });
  m.def("exit_on_crash", exitOnCrash);
  m.def("enabled_features", [](std::string triple, std::string cpu, std::string features) {
    std::vector<std::string> enabled;
    check(enabledFeatures({triple, cpu, features}, enabled));
    return enabled;
  });
  m.def("host_machine", [] {
    Machine host = hostMachine();
    return Strings(host.triple, host.cpu, host.features);
  });
  m.def("emit_code", [](py::handle module, std::string triple, std::string cpu,
                        std::string features, const std::string &pipeline, bool assembly) {
    void *operation = unwrap(module, operationCapsule);
    std::string output;
    {
      py::gil_scoped_release released;
      check(emitCode(operation, {triple, cpu, features}, pipeline, assembly, output));
    }
    return py::bytes(output);
  });
  py::class_<Library>(m, "Library")
      .def(py::init<const py::bytes &, const std::string &>())
      .def_readonly("address", &Library::address);
}
