// From the LLVM dialect to an object file, and from an object file to a function pointer.
#include "Compiler/Compiler.h"

#include "mlir/IR/Operation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;

namespace loopgrad {
namespace {

void initializeTargets() {
  [[maybe_unused]] static bool done = [] {
    InitializeAllTargetInfos();
    InitializeAllTargets();
    InitializeAllTargetMCs();
    InitializeAllAsmPrinters();
    return true;
  }();
}

Error optimize(Module &module, TargetMachine &machine, StringRef pipeline) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(passes, pipeline))
    return error;
  passes.run(module, modules);
  return Error::success();
}

/// The process's one linker, made on first use and never destroyed.
orc::LLJIT *linker = nullptr;

} // namespace

Machine hostMachine() {
  std::vector<std::string> features;
  for (const auto &feature : sys::getHostCPUFeatures())
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  llvm::sort(features);
  return {sys::getProcessTriple(), sys::getHostCPUName().str(), join(features, ",")};
}

std::string llvmVersion() { return LLVM_VERSION_STRING; }

std::string enabledFeatures(const Machine &machine, std::vector<std::string> &enabled) {
  initializeTargets();
  Triple triple(machine.triple);
  std::string problem;
  const Target *target = TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return problem;
  std::unique_ptr<MCSubtargetInfo> info(target->createMCSubtargetInfo(triple, "", ""));
  if (!info->isCPUStringValid(machine.cpu))
    return "LLVM does not know the processor '" + machine.cpu + "'";
  SmallVector<StringRef> flags;
  StringRef(machine.features).split(flags, ',', -1, /*KeepEmpty=*/false);
  for (StringRef flag : flags) {
    if (!SubtargetFeatures::hasFlag(flag))
      return "the feature '" + flag.str() + "' must start with + or -";
    auto matches = [&](const SubtargetFeatureKV &known) { return flag.drop_front() == known.Key; };
    if (none_of(info->getAllProcessorFeatures(), matches))
      return "LLVM does not know the feature '" + flag.drop_front().str() + "'";
  }
  info.reset(target->createMCSubtargetInfo(triple, machine.cpu, machine.features));
  for (const SubtargetFeatureKV &feature : info->getEnabledProcessorFeatures())
    enabled.push_back(feature.Key);
  return {};
}

struct Translated {
  LLVMContext context;
  std::unique_ptr<Module> module;
};

std::string translate(void *source, std::shared_ptr<Translated> &translated) {
  translated = std::make_shared<Translated>();
  translated->context.setDiscardValueNames(true);
  translated->module =
      mlir::translateModuleToLLVMIR(static_cast<mlir::Operation *>(source), translated->context);
  return translated->module ? "" : "the module cannot be translated to LLVM IR";
}

std::string emitCode(Translated &translated, const Machine &description,
                     const std::string &pipeline, bool assembly, std::string &output) {
  initializeTargets();
  Triple triple(description.triple);
  std::string problem;
  const Target *target = TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return problem;
  TargetOptions options;
  // Only an explicit fma is fused, so that recomputing a value gives the same bits.
  options.AllowFPOpFusion = FPOpFusion::Strict;
  // The next level adds a scheduler after register allocation, for processors that reorder anyway.
  std::unique_ptr<TargetMachine> machine(
      target->createTargetMachine(triple, description.cpu, description.features, options,
                                  Reloc::PIC_, std::nullopt, CodeGenOptLevel::Less));

  Module *module = translated.module.get();
  module->setTargetTriple(triple);
  module->setDataLayout(machine->createDataLayout());
  if (Error error = optimize(*module, *machine, pipeline))
    return toString(std::move(error));

  SmallVector<char> bytes;
  raw_svector_ostream stream(bytes);
  legacy::PassManager passes;
  auto kind = assembly ? CodeGenFileType::AssemblyFile : CodeGenFileType::ObjectFile;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, kind))
    return "the target cannot emit this kind of file";
  passes.run(*module);
  output.assign(bytes.begin(), bytes.end());
  return {};
}

std::string loadObjects(const std::vector<std::string> &objects, const std::string &symbol,
                        void *&library, uint64_t &address) {
  initializeTargets();
  if (!linker) {
    auto created = orc::LLJITBuilder().setPlatformSetUp(orc::setUpInactivePlatform).create();
    if (!created)
      return toString(created.takeError());
    linker = created->release();
  }
  static uint64_t count = 0;
  auto dylib = linker->createJITDylib(std::to_string(count++));
  if (!dylib)
    return toString(dylib.takeError());
  library = &*dylib;
  for (const std::string &object : objects)
    if (Error error = linker->addObjectFile(*dylib, MemoryBuffer::getMemBufferCopy(object)))
      return toString(std::move(error));
  auto found = linker->lookup(*dylib, symbol);
  if (!found)
    return toString(found.takeError());
  address = found->getValue();
  return {};
}

void unloadObject(void *library) {
  consumeError(
      linker->getExecutionSession().removeJITDylib(*static_cast<orc::JITDylib *>(library)));
}

} // namespace loopgrad
