// What the Python bindings need from MLIR and LLVM. Free of their headers: they are built without
// RTTI, and pybind11 needs it. Contexts and operations cross as the C API's raw pointers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace loopgrad {

struct PassOption {
  std::string name, help, initial;
};

using PassOptions = std::map<std::string, std::string>;

struct PassDefinition {
  std::string name, help;
  std::vector<PassOption> options;
  /// Takes the context, the module and the options; returns whether the pass succeeded.
  std::function<bool(void *, void *, const PassOptions &)> run;
};

/// Makes a module pass usable by name in any textual pipeline.
void registerPass(PassDefinition definition);

/// Loads our dialects, and the upstream ones that our passes create.
void loadDialects(void *context);

/// Takes an operation, and those inside it, off the use lists of their operands.
void dropReferences(void *operation);

struct DriverFiles {
  /// "-" is a standard stream. The input is empty if the flags need none.
  std::string input, output;
};

/// Parses mlir-opt's command line, once in a process. Exits after --help or a bad flag.
DriverFiles parseDriverArguments(std::vector<std::string> arguments, const std::string &overview);

/// Runs the mlir-opt driver on the content of the file `name`, and returns whether it succeeded.
bool runDriver(const std::string &name, const std::string &input, std::string &output);

/// From now on, a fatal signal prints `message` and exits with status 1.
void exitOnCrash(const std::string &message);

struct Machine {
  std::string triple, cpu, features;
};

Machine hostMachine();
std::string llvmVersion();

// The functions below return an error message, which is empty on success.

/// Lists the features that code for a machine may use. Fails if LLVM does not know one of its
/// names.
std::string enabledFeatures(const Machine &machine, std::vector<std::string> &enabled);

/// Translates a module in the LLVM dialect, runs `pipeline` on it, and emits an object file or
/// assembly text.
std::string emitCode(void *module, const Machine &machine, const std::string &pipeline,
                     bool assembly, std::string &output);

/// Links an object file into this process and finds `symbol` in it.
std::string loadObject(const std::string &object, const std::string &symbol, void *&library,
                       uint64_t &address);

void unloadObject(void *library);

} // namespace loopgrad
