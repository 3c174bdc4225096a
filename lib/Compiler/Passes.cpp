// Passes written in Python, and the driver behind loopgrad-opt.
#include "Compiler/Compiler.h"

#include "Compiler/Source.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

// Only the dialects' classes, so that a change to an op does not compile this slow file again.
#include "Device.dialect.h.inc"
#include "Diff.dialect.h.inc"
#include "Npu.dialect.h.inc"
#include "Sched.dialect.h.inc"

#include <csignal>
#include <deque>
#include <unistd.h>

using namespace mlir;

namespace loopgrad {
namespace {

/// The dialects that our passes create. They must be loaded before a pipeline starts.
void addUsedDialects(DialectRegistry &registry) {
  registry.insert<diff::DiffDialect, sched::SchedDialect, device::DeviceDialect, npu::NpuDialect,
                  gpu::GPUDialect, nvgpu::NVGPUDialect, NVVM::NVVMDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, linalg::LinalgDialect,
                  LLVM::LLVMDialect, math::MathDialect, memref::MemRefDialect, scf::SCFDialect,
                  tensor::TensorDialect, vector::VectorDialect>();
}

DialectRegistry &driverDialects() {
  static DialectRegistry *registry = [] {
    auto *made = new DialectRegistry;
    registerAllDialects(*made);
    registerAllExtensions(*made);
    addUsedDialects(*made);
    return made;
  }();
  return *registry;
}

struct Registered {
  PassDefinition definition;
  TypeID id;
};

class PythonPass : public OperationPass<ModuleOp> {
public:
  explicit PythonPass(const Registered &registered)
      : OperationPass(registered.id), registered(registered) {
    for (const PassOption &option : registered.definition.options)
      options.emplace_back(*this, option.name, llvm::cl::desc(option.help),
                           llvm::cl::init(option.initial));
  }

  StringRef getName() const override { return registered.definition.name; }
  StringRef getArgument() const override { return registered.definition.name; }
  StringRef getDescription() const override { return registered.definition.help; }

  std::unique_ptr<Pass> clonePass() const override {
    return std::make_unique<PythonPass>(registered);
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    if (registered.definition.usesAllDialects)
      driverDialects().appendTo(registry);
    else
      addUsedDialects(registry);
  }

  void runOnOperation() override {
    PassOptions values;
    for (Option<std::string> &option : options)
      values[option.ArgStr.str()] = option.getValue();
    if (!registered.definition.run(&getContext(), getOperation().getOperation(), values))
      signalPassFailure();
  }

private:
  const Registered &registered;
  std::deque<Option<std::string>> options;
};

} // namespace

void registerPass(PassDefinition definition) {
  // Registered passes last as long as the process, and hold Python objects: never destroy them.
  static auto *ids = new TypeIDAllocator;
  auto *registered = new Registered{std::move(definition), ids->allocate()};
  mlir::registerPass([registered] { return std::make_unique<PythonPass>(*registered); });
}

bool isPassRegistered(const std::string &name) {
  return PassInfo::lookup(name) || PassPipelineInfo::lookup(name);
}

void emitErrorAt(void *location, const std::string &message, const std::string &note) {
  InFlightDiagnostic diagnostic = emitError(Location::getFromOpaquePointer(location), message);
  if (!note.empty())
    diagnostic.attachNote() << note;
}

void loadDialects(void *opaque) {
  auto *context = static_cast<MLIRContext *>(opaque);
  DialectRegistry registry;
  addUsedDialects(registry);
  context->appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    context->getOrLoadDialect(name);
}

void dropReferences(void *operation) { static_cast<Operation *>(operation)->dropAllReferences(); }

DriverFiles parseDriverArguments(std::vector<std::string> arguments, const std::string &overview) {
  // The option parser keeps pointers into these.
  static auto *kept = new std::vector<std::string>(std::move(arguments));
  static auto *text = new std::string(registerCLIOptions(overview, driverDialects()));
  std::vector<char *> argv;
  for (std::string &argument : *kept)
    argv.push_back(argument.data());
  auto [input, output] = parseCLIOptions(static_cast<int>(argv.size()), argv.data(), *text);
  auto config = MlirOptMainConfig::createFromCLOptions();
  bool onlyLists = config.shouldShowDialects() || config.shouldListPasses();
  return {onlyLists ? "" : input, output};
}

bool runDriver(const std::string &name, const std::string &input, std::string &output) {
  llvm::raw_string_ostream stream(output);
  LogicalResult result = MlirOptMain(stream, sourceBuffer(input, name), driverDialects(),
                                     MlirOptMainConfig::createFromCLOptions());
  llvm::outs().flush();
  return succeeded(result);
}

void exitOnCrash(const std::string &message) {
  static auto *text = new std::string;
  *text = message;
  static char spare[1 << 16]; // The handler must also run when the stack has overflowed.
  stack_t stack{};
  stack.ss_sp = spare;
  stack.ss_size = sizeof spare;
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_flags = SA_ONSTACK;
  action.sa_handler = [](int) {
    [[maybe_unused]] auto written = write(STDERR_FILENO, text->data(), text->size());
    _exit(1);
  };
  for (int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP})
    sigaction(signal, &action, nullptr);
}

} // namespace loopgrad
