// Passes written in Python, and the driver behind loopgrad-opt.
#include "Compiler/Compiler.h"

#include "Dialect/Diff.h"
#include "Dialect/Sched.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

#include <deque>

using namespace mlir;

namespace loopgrad {
namespace {

/// The dialects that our passes create. They must be loaded before a pipeline starts.
void addUsedDialects(DialectRegistry &registry) {
  registry.insert<diff::DiffDialect, sched::SchedDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, linalg::LinalgDialect,
                  LLVM::LLVMDialect, math::MathDialect, memref::MemRefDialect, scf::SCFDialect,
                  tensor::TensorDialect, vector::VectorDialect>();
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

  void getDependentDialects(DialectRegistry &registry) const override { addUsedDialects(registry); }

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

void loadDialects(void *opaque) {
  auto *context = static_cast<MLIRContext *>(opaque);
  DialectRegistry registry;
  addUsedDialects(registry);
  context->appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    context->getOrLoadDialect(name);
}

void dropReferences(void *operation) { static_cast<Operation *>(operation)->dropAllReferences(); }

int optMain(std::vector<std::string> arguments) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  addUsedDialects(registry);
  std::vector<char *> argv;
  for (std::string &argument : arguments)
    argv.push_back(argument.data());
  int status = asMainReturnCode(MlirOptMain(static_cast<int>(argv.size()), argv.data(),
                                            "loopgrad's optimizer driver\n", registry));
  llvm::outs().flush();
  return status;
}

} // namespace loopgrad
