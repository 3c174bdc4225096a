// loopgrad.ir._compiler. Import mlir.ir first: that loads the libraries this module needs.
#include "Compiler/Compiler.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;
using namespace loopgrad;

namespace {

constexpr const char *attributeCapsule = "mlir.ir.Attribute._CAPIPtr";
constexpr const char *locationCapsule = "mlir.ir.Location._CAPIPtr";
constexpr const char *moduleCapsule = "mlir.ir.Module._CAPIPtr";
constexpr const char *contextCapsule = "mlir.ir.Context._CAPIPtr";
constexpr const char *operationCapsule = "mlir.ir.Operation._CAPIPtr";
constexpr const char *blockCapsule = "mlir.ir.Block._CAPIPtr";
constexpr const char *typeCapsule = "mlir.ir.Type._CAPIPtr";
constexpr const char *valueCapsule = "mlir.ir.Value._CAPIPtr";

void *unwrap(py::handle object, const char *name) {
  void *pointer = PyCapsule_GetPointer(object.attr("_CAPIPtr").ptr(), name);
  if (!pointer)
    throw py::error_already_set();
  return pointer;
}

py::list capsules(const std::vector<void *> &pointers, const char *name) {
  py::list made;
  for (void *pointer : pointers)
    made.append(py::capsule(pointer, name));
  return made;
}

void check(const std::string &problem) {
  if (!problem.empty())
    throw std::runtime_error(problem);
}

using Names = std::vector<std::string>;
using Strings = std::tuple<std::string, std::string, std::string>;

void registerPythonPass(std::string name, std::string help, const std::vector<Strings> &options,
                        bool usesAllDialects, py::function run) {
  PassDefinition definition{std::move(name), std::move(help), {}, usesAllDialects, {}};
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
  Library(const std::vector<std::string> &objects, const std::string &symbol) {
    void *opened = nullptr;
    std::string problem = loadObjects(objects, symbol, opened, address);
    handle.reset(opened);
    check(problem);
  }

  std::unique_ptr<void, void (*)(void *)> handle{nullptr, unloadObject};
  uint64_t address = 0;
};

/// LLVM IR. Making it uses MLIR's context, but compiling it does not.
struct LlvmModule {
  explicit LlvmModule(py::handle module) {
    check(translate(unwrap(module, operationCapsule), translated));
  }

  py::bytes emit(const Strings &machine, const std::string &pipeline, bool assembly) {
    std::shared_ptr<Translated> taken = std::move(translated);
    check(taken ? "" : "the module is used up");
    std::string output;
    {
      py::gil_scoped_release released;
      const auto &[triple, cpu, features] = machine;
      check(emitCode(*taken, {triple, cpu, features}, pipeline, assembly, output));
      taken.reset();
    }
    return output;
  }

  std::shared_ptr<Translated> translated;
};

void defineWalks(py::module_ &m) {
  m.def("find_operations", [](py::handle block, const std::vector<std::string> &names) {
    return capsules(findOperations(unwrap(block, blockCapsule), names), operationCapsule);
  });
  m.def("count_operations",
        [](py::handle block) { return countOperations(unwrap(block, blockCapsule)); });
  m.def("free_values", [](py::iterable blocks) {
    std::vector<void *> given;
    for (py::handle block : blocks)
      given.push_back(unwrap(block, blockCapsule));
    py::list found;
    for (auto [value, isResult] : freeValues(given))
      found.append(py::make_tuple(py::capsule(value, valueCapsule), isResult));
    return found;
  });
  m.def("types_under", [](py::handle op) {
    return capsules(typesUnder(unwrap(op, operationCapsule)), typeCapsule);
  });
  m.def("find_non_normal",
        [](py::handle block, Names kept, Names expanded, Names combiners,
           Names onFlags) -> py::object {
          void *op =
              findNonNormal(unwrap(block, blockCapsule), {kept, expanded, combiners, onFlags});
          if (!op)
            return py::none();
          return py::capsule(op, operationCapsule);
        });
  m.def("fingerprint",
        [](py::handle op) { return py::bytes(fingerprint(unwrap(op, operationCapsule))); });
  m.def("replace_operands", [](py::handle op, py::dict mapping) {
    std::vector<std::pair<void *, void *>> pairs;
    for (auto [old, other] : mapping)
      pairs.emplace_back(unwrap(old, valueCapsule), unwrap(other, valueCapsule));
    replaceOperands(unwrap(op, operationCapsule), pairs);
  });
  m.def("remove_dead_code", [](py::handle block) { removeDeadCode(unwrap(block, blockCapsule)); });
  m.def("memory_effects",
        [](py::handle op) { return memoryEffects(unwrap(op, operationCapsule)); });
  m.def("is_always_speculatable", [](py::handle context, const std::string &name) {
    return isAlwaysSpeculatable(unwrap(context, contextCapsule), name);
  });
}

void defineParsing(py::module_ &m) {
  // Returns the module, or an error's message, file, line and column.
  m.def("parse_module",
        [](py::handle context, std::string_view content, const std::string &name) -> py::object {
          ParseError error;
          if (void *module = parseModule(unwrap(context, contextCapsule), content, name, error))
            return py::capsule(module, moduleCapsule);
          return py::make_tuple(py::bytes(error.message), py::bytes(error.file), error.line,
                                error.column);
        });
  m.def("resource_data", [](py::handle attribute) -> py::object {
    if (auto data = resourceData(unwrap(attribute, attributeCapsule)))
      return py::bytes(*data);
    return py::none();
  });
}

} // namespace

PYBIND11_MODULE(_compiler, m) {
  m.attr("LLVM_VERSION") = llvmVersion();
  m.def("load_dialects", [](py::handle context) { loadDialects(unwrap(context, contextCapsule)); });
  m.def("drop_references", [](py::handle op) { dropReferences(unwrap(op, operationCapsule)); });
  defineWalks(m);
  defineParsing(m);
  m.def("register_pass", registerPythonPass);
  m.def("is_pass_registered", isPassRegistered);
  m.def("emit_error", [](py::handle location, const std::string &message, const std::string &note) {
    emitErrorAt(unwrap(location, locationCapsule), message, note);
  });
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
  py::class_<LlvmModule>(m, "LlvmModule")
      .def(py::init<py::handle>())
      .def("emit", &LlvmModule::emit);
  py::class_<Library>(m, "Library")
      .def(py::init<const std::vector<std::string> &, const std::string &>())
      .def_readonly("address", &Library::address);
}
