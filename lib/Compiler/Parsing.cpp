// What upstream's Python bindings lack for reading a user's module.
#include "Compiler/Compiler.h"

#include "Compiler/Source.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace loopgrad {
namespace {

/// The bindings end the process on a name or a location that is not UTF-8.
LogicalResult checkStrings(ModuleOp module) {
  AttrTypeWalker walker;
  walker.addWalk([](StringAttr string) {
    const llvm::UTF8 *start = string.getValue().bytes_begin();
    return WalkResult(success(llvm::isLegalUTF8String(&start, string.getValue().bytes_end())));
  });
  WalkResult result = module->walk([&](Operation *op) {
    SmallVector<Attribute> parts{op->getAttrDictionary(), LocationAttr(op->getLoc())};
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (BlockArgument argument : block.getArguments())
          parts.push_back(LocationAttr(argument.getLoc()));
    auto isBad = [&](Attribute part) { return walker.walk(part).wasInterrupted(); };
    return WalkResult(failure(llvm::any_of(parts, isBad)));
  });
  if (result.wasInterrupted())
    return emitError(UnknownLoc::get(module.getContext()), "a string is not valid UTF-8");
  return success();
}

} // namespace

std::unique_ptr<llvm::MemoryBuffer> sourceBuffer(std::string_view content,
                                                 const std::string &name) {
  auto buffer =
      llvm::WritableMemoryBuffer::getNewUninitMemBuffer(content.size(), name, llvm::Align(4096));
  llvm::copy(content, buffer->getBufferStart());
  return buffer;
}

void *parseModule(void *opaque, std::string_view content, const std::string &name,
                  ParseError &error) {
  auto *context = static_cast<MLIRContext *>(opaque);
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error || !error.message.empty())
      return;
    error.message = diagnostic.str();
    if (auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>()) {
      error.file = place.getFilename().str();
      error.line = place.getLine();
      error.column = place.getColumn();
    }
  });
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(sourceBuffer(content, name), llvm::SMLoc());
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, ParserConfig(context));
  if (!module || failed(checkStrings(*module)))
    return nullptr;
  return module.release().getOperation();
}

std::optional<std::string_view> resourceData(void *attribute) {
  auto resource = cast<DenseResourceElementsAttr>(Attribute::getFromOpaquePointer(attribute));
  const AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  if (!blob)
    return std::nullopt;
  return std::string_view(blob->getData().data(), blob->getData().size());
}

} // namespace loopgrad
