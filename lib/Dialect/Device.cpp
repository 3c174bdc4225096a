#include "Dialect/Device.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace loopgrad::device;

#include "Device.dialect.cpp.inc"
#define GET_OP_CLASSES
#include "Device.op.cpp.inc"

void DeviceDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "Device.op.cpp.inc"
      >();
}

LogicalResult ViewOp::verify() {
  auto [strides, offset] = getArray().getType().getStridesAndOffset();
  if (offset || size_t(llvm::count_if(strides, ShapedType::isDynamic)) != getStrides().size())
    return emitOpError("needs a type without an offset, and an operand for each dynamic stride");
  return success();
}
