#include "Dialect/Npu.h"

#include "Dialect/Keywords.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace loopgrad::npu;

#include "Npu.dialect.cpp.inc"
#include "Npu.enum.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "Npu.attrdef.cpp.inc"
#define GET_OP_CLASSES
#include "Npu.op.cpp.inc"

void NpuDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Npu.attrdef.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Npu.op.cpp.inc"
      >();
}

constexpr int64_t cubeSide = 16, flagIds = 8, burstBytes = 32;

bool loopgrad::npu::isBuffer(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  return memref && memref.getRank() == 1 && memref.hasStaticShape() &&
         memref.getElementType().isIntOrIndexOrFloat() &&
         isa_and_present<SpaceAttr>(memref.getMemorySpace());
}

/// A scratchpad, or nothing for global memory.
using Memory = std::optional<Space>;

static Memory spaceOf(Value place) {
  if (auto type = dyn_cast<MemRefType>(place.getType()))
    return cast<SpaceAttr>(type.getMemorySpace()).getValue();
  return std::nullopt;
}

static StringRef nameOf(Memory memory) { return memory ? stringifySpace(*memory) : "global"; }

/// Whether a pipe copies from one memory to the other.
static bool hasPipe(Memory from, Memory to) {
  if (!from)
    return to && to != Space::L0C;
  if (from == Space::L1)
    return to == Space::L0A || to == Space::L0B;
  return (from == Space::UB || from == Space::L0C) && !to;
}

static int64_t itemsizeOf(Type element) {
  return element.isIndex() ? 8 : llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
}

using Known = std::optional<int64_t>;

/// Checks that rows and columns stay inside a buffer, as far as constants tell.
static LogicalResult verifyInside(Operation *op, Value place, Known offset, Known rowStride,
                                  Known columnStride, Value rows, Value columns) {
  auto type = dyn_cast<MemRefType>(place.getType());
  if (!type)
    return success();
  int64_t itemsize = itemsizeOf(type.getElementType()), first = offset.value_or(0);
  if (first * itemsize % burstBytes)
    return op->emitOpError() << "starts " << first * itemsize << " bytes into a buffer in "
                             << nameOf(spaceOf(place)) << ", which is not a multiple of "
                             << burstBytes;
  int64_t last = first + (getConstantIntValue(rows).value_or(1) - 1) * rowStride.value_or(0) +
                 (getConstantIntValue(columns).value_or(1) - 1) * columnStride.value_or(0);
  if (first < 0 || last >= type.getNumElements())
    return op->emitOpError() << "overflows a buffer of " << type.getNumElements() << " elements in "
                             << nameOf(spaceOf(place));
  return success();
}

LogicalResult ProgramOp::verify() {
  for (NamedAttribute capacity : getCapacities())
    if (!symbolizeSpace(capacity.getName()) || !isa<IntegerAttr>(capacity.getValue()))
      return emitOpError() << "has the capacity " << capacity.getName()
                           << ", which is not a scratchpad's number of bytes";
  if (!llvm::all_of(getBody()->getArgumentTypes(), [](Type t) { return t.isInteger(64); }))
    return emitOpError("takes only i64 arguments");
  return success();
}

LogicalResult BufferOp::verify() {
  auto program = (*this)->getParentOfType<ProgramOp>();
  if (!program)
    return emitOpError("must be inside an npu.program");
  Memory memory = spaceOf(getBuffer());
  StringRef space = nameOf(memory);
  auto capacity = program.getCapacities().getAs<IntegerAttr>(space);
  if (!capacity || (memory == Space::UB) != (program.getUnit() == CoreKind::Vector))
    return emitOpError() << "is in " << space << ", which this core does not have";
  MemRefType type = getBuffer().getType();
  int64_t alignment = memory == Space::UB || memory == Space::L1 ? burstBytes : 512;
  int64_t address = getAddressAttr() ? getAddressAttr().getInt() : 0;
  int64_t bytes =
      llvm::alignTo(type.getNumElements() * itemsizeOf(type.getElementType()), alignment);
  if (address % alignment)
    return emitOpError() << "is misaligned: addresses in " << space << " are multiples of "
                         << alignment;
  int64_t end = address + bytes * (getTurn() ? 2 : 1);
  if (address < 0 || end > capacity.getInt())
    return emitOpError() << "overflows " << space << ": it ends at byte " << end << " of "
                         << capacity.getInt();
  return success();
}

LogicalResult DmaOp::verify() {
  Memory from = spaceOf(getSource()), to = spaceOf(getTarget());
  if (!hasPipe(from, to))
    return emitOpError() << "has no pipe from " << nameOf(from) << " to " << nameOf(to);
  for (Value place : {getSource(), getTarget()}) {
    auto type = dyn_cast<MemRefType>(place.getType());
    if (type && type.getElementType() != getElement() &&
        !(from == Space::L0C && isa<FloatType>(getElement())))
      return emitOpError("can change the element type only out of l0c, and to a float");
  }
  auto known = [](Value value) { return getConstantIntValue(value); };
  return failure(
      failed(verifyInside(*this, getSource(), known(getSourceOffset()), known(getSourceRow()),
                          known(getSourceColumn()), getRows(), getColumns())) ||
      failed(verifyInside(*this, getTarget(), known(getTargetOffset()), known(getTargetRow()),
                          known(getTargetColumn()), getRows(), getColumns())));
}

LogicalResult ClearOp::verify() {
  return spaceOf(getBuffer()) == Space::L1 ? success() : emitOpError("clears only l1");
}

LogicalResult CubeOp::verify() {
  if (spaceOf(getLeft()) != Space::L0A || spaceOf(getRight()) != Space::L0B ||
      spaceOf(getSums()) != Space::L0C)
    return emitOpError("multiplies l0a by l0b into l0c");
  Type element = getLeft().getType().getElementType();
  if (element != getRight().getType().getElementType() ||
      !(element.isF16() || element.isBF16() || element.isF32()) ||
      !getSums().getType().getElementType().isF32())
    return emitOpError("multiplies two of f16, bf16 or f32 into f32");
  for (Value side : {getM(), getN(), getK()})
    if (getConstantIntValue(side).value_or(0) % cubeSide)
      return emitOpError() << "needs sizes that are multiples of " << cubeSide;
  auto inside = [&](Value buffer, Value rows, Value columns) {
    return succeeded(
        verifyInside(*this, buffer, 0, getConstantIntValue(columns), 1, rows, columns));
  };
  return success(inside(getLeft(), getM(), getK()) && inside(getRight(), getK(), getN()) &&
                 inside(getSums(), getM(), getN()));
}

static bool isVectorFunction(StringRef name, MLIRContext *context) {
  if (!name.starts_with("arith.") && !name.starts_with("math."))
    return llvm::is_contained({"copy", "iota", "gather"}, name);
  return RegisteredOperationName::lookup(name, context).has_value();
}

LogicalResult VectorOp::verify() {
  if (!isVectorFunction(getFunction(), getContext()))
    return emitOpError() << "has the unknown function '" << getFunction() << "'";
  SmallVector<Value> places{getTarget()};
  llvm::append_range(places, getInputs());
  if (getStrides().size() != 2 * places.size() || places.size() + getFolds() > 4)
    return emitOpError("takes up to three inputs, and two strides for each and for the target");
  for (auto [k, place] : llvm::enumerate(places)) {
    if (isBuffer(place.getType()) && spaceOf(place) != Space::UB)
      return emitOpError("works only on scalars and on ub");
    if (failed(verifyInside(*this, place, 0, getStrides()[2 * k], getStrides()[2 * k + 1],
                            getRows(), getColumns())))
      return failure();
  }
  return success();
}

template <typename FlagOp>
static LogicalResult verifyFlag(FlagOp op) {
  if (op.getSource() == op.getDestination())
    return op.emitOpError("must be between two pipes");
  if (uint64_t(getConstantIntValue(op.getId()).value_or(0)) >= flagIds)
    return op.emitOpError() << "needs an id from 0 to " << flagIds - 1;
  return success();
}

LogicalResult SetFlagOp::verify() { return verifyFlag(*this); }
LogicalResult WaitFlagOp::verify() { return verifyFlag(*this); }
