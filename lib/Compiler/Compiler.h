// What the Python bindings need from MLIR and LLVM. Free of their headers: they are built without
// RTTI, and pybind11 needs it. Contexts and operations cross as the C API's raw pointers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace loopgrad {

struct PassOption {
  std::string name, help, initial;
};

using PassOptions = std::map<std::string, std::string>;

struct PassDefinition {
  std::string name, help;
  std::vector<PassOption> options;
  /// Whether it may create ops of any dialect, and not only of those that `loadDialects` loads.
  bool usesAllDialects;
  /// Takes the context, the module and the options; returns whether the pass succeeded.
  std::function<bool(void *, void *, const PassOptions &)> run;
};

/// Makes a module pass usable by name in any textual pipeline.
void registerPass(PassDefinition definition);

/// Whether a pass or a pipeline, ours or upstream's, has this name.
bool isPassRegistered(const std::string &name);

/// Reports an error to the handlers of the location's context. The note may be empty.
void emitErrorAt(void *location, const std::string &message, const std::string &note);

/// Loads our dialects, and the upstream ones that our passes create.
void loadDialects(void *context);

/// Takes an operation, and those inside it, off the use lists of their operands.
void dropReferences(void *operation);

/// The operations with these names, or of these dialects, under a block, each before the ones
/// inside it.
std::vector<void *> findOperations(void *block, const std::vector<std::string> &names);

size_t countOperations(void *block);

struct FreeValue {
  void *value;
  bool isResult;
};

/// The values that the blocks use but do not define, in order of first use.
std::vector<FreeValue> freeValues(const std::vector<void *> &blocks);

/// The types of all values that an operation and those inside it define.
std::vector<void *> typesUnder(void *operation);

/// Bytes that two operations of one context share only if their code is the same, up to locations
/// and the values other than constants that they take from outside.
std::string fingerprint(void *operation);

/// Makes an operation, and those inside it, use the second value of each pair for the first.
void replaceOperands(void *operation, const std::vector<std::pair<void *, void *>> &pairs);

/// Erases what a function's results and effects do not need.
void removeDeadCode(void *entry);

/// The bits that python/loopgrad/ir/traits.py reads.
constexpr unsigned effectRead = 1, effectWrite = 2, effectAllocate = 4, effectFree = 8;

/// The memory effects of an operation and those inside it. One that declares none may have all.
unsigned memoryEffects(void *operation);

/// Whether ODS says that the operations with this name are speculatable, whatever their operands.
bool isAlwaysSpeculatable(void *context, const std::string &name);

/// The names of the operations that the normal form treats specially.
struct NormalOps {
  /// The operations, or whole dialects, that are allowed in any form.
  std::vector<std::string> kept;
  /// The scalar arithmetic that is not allowed.
  std::vector<std::string> expanded;
  /// What a reduction can combine with, on numbers and on i1.
  std::vector<std::string> combiners, onFlags;
};

/// The first operation under a block that is not in normal form, or null. Types are not checked.
void *findNonNormal(void *block, const NormalOps &ops);

struct ParseError {
  std::string message, file;
  unsigned line = 0, column = 0;
};

/// The verified module in the text or the bytecode of the file `name`. On failure it is null, and
/// `error` has the first diagnostic.
void *parseModule(void *context, std::string_view content, const std::string &name,
                  ParseError &error);

/// The bytes of a `dense_resource` attribute, unless its resource is missing.
std::optional<std::string_view> resourceData(void *attribute);

struct DriverFiles {
  /// "-" is a standard stream. The input is empty if the flags need none.
  std::string input, output;
};

/// Parses mlir-opt's command line, once in a process. Exits after --help or a bad flag.
DriverFiles parseDriverArguments(std::vector<std::string> arguments, const std::string &overview);

/// Runs the mlir-opt driver on the content of the file `name`, and returns whether it succeeded.
bool runDriver(const std::string &name, const std::string &input, std::string &output);

/// Until the next call, a fatal signal prints `message` and exits with status 1.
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

/// A module of LLVM IR with a context of its own, so that any one thread can compile it.
struct Translated;

/// Translates a module in the LLVM dialect.
std::string translate(void *module, std::shared_ptr<Translated> &translated);

/// Runs `pipeline` on a module, and emits an object file or assembly text.
std::string emitCode(Translated &translated, const Machine &machine, const std::string &pipeline,
                     bool assembly, std::string &output);

/// Links object files into this process and finds `symbol` in them.
std::string loadObjects(const std::vector<std::string> &objects, const std::string &symbol,
                        void *&library, uint64_t &address);

void unloadObject(void *library);

} // namespace loopgrad
