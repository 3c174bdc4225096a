#include "Dialect/Device.h"
#include "Dialect/Budgets.h"

#include "Dialect/Keywords.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace loopgrad::device;

/// The results of a fetch follow from its offsets, so their types are not written.
static ParseResult parseWordTypes(AsmParser &parser, DenseI64ArrayAttr offsets,
                                  SmallVectorImpl<Type> &types) {
  types.assign(offsets.size(), parser.getBuilder().getI64Type());
  return success();
}

static void printWordTypes(AsmPrinter &, Operation *, DenseI64ArrayAttr, TypeRange) {}

#include "Device.dialect.cpp.inc"
#include "Device.enum.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "Device.attrdef.cpp.inc"
#define GET_OP_CLASSES
#include "Device.op.cpp.inc"

void DeviceDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Device.attrdef.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Device.op.cpp.inc"
      >();
}

constexpr StringLiteral taskMark = "device.task";
constexpr int64_t wordBytes = 8;

/// Ops go by name here, so that this dialect depends on none of those that it is lowered to.
static bool isTask(Operation *op) {
  StringRef name = op->getName().getStringRef();
  return op->hasAttr(taskMark) || name == "gpu.func" || name == "npu.program";
}

LogicalResult DeviceDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  if (attribute.getName() == taskMark && !isa<TaskKindAttr>(attribute.getValue()))
    return op->emitOpError() << "needs a #device.task_kind as its " << taskMark;
  return success();
}

LogicalResult loopgrad::device::verifyOnHost(Operation *op) {
  for (Operation *outer = op->getParentOp(); outer; outer = outer->getParentOp())
    if (isTask(outer))
      return op->emitOpError("runs on the host, so it cannot be inside a task");
  return success();
}

LogicalResult ViewOp::verify() {
  auto [strides, offset] = getArray().getType().getStridesAndOffset();
  if (offset || size_t(llvm::count_if(strides, ShapedType::isDynamic)) != getStrides().size())
    return emitOpError("needs a type without an offset, and an operand for each dynamic stride");
  return success();
}

LogicalResult AllocateOp::verify() {
  return getFactors().empty() ? emitOpError("needs at least one factor") : success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // On its way to PTX, a task becomes a function of LLVM's, and its module then a binary.
  auto isNamed = [](Operation *op, StringRef name) {
    return op && op->getName().getStringRef() == name;
  };
  if (isNamed(symbols.lookupNearestSymbolFrom(*this, getTask().getRootReference()), "gpu.binary"))
    return success();
  Operation *task = symbols.lookupNearestSymbolFrom(*this, getTask());
  if (isNamed(task, "llvm.func"))
    return success();
  if (!task || !isTask(task) || !task->getNumRegions() || task->getRegion(0).empty())
    return emitOpError() << getTask() << " is not a task with a body";
  size_t words = llvm::count_if(task->getRegion(0).getArgumentTypes(),
                                [](Type type) { return type.isInteger(64); });
  if (words != getWords().size())
    return emitOpError() << "passes " << getWords().size() << " words, but " << getTask()
                         << " takes " << words;
  return success();
}

LogicalResult FetchOp::verify() {
  if (getOffsets().size() != getWords().size())
    return emitOpError("needs one result for each offset");
  for (int64_t offset : getOffsets())
    if (offset < 0 || offset % wordBytes)
      return emitOpError() << "reads at " << offset << ", which is not the offset of a word";
  return success();
}

LogicalResult BudgetOp::verify() { return loopgrad::verifyParents(*this, getParents()); }
