#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace loopgrad::device {

mlir::LogicalResult verifyOnHost(mlir::Operation *op);

/// The trait of an op that cannot be inside a task.
template <typename Op>
struct HostOnly : mlir::OpTrait::TraitBase<Op, HostOnly> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) { return verifyOnHost(op); }
};

} // namespace loopgrad::device

#include "Device.dialect.h.inc"
#include "Device.enum.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Device.attrdef.h.inc"
#define GET_OP_CLASSES
#include "Device.op.h.inc"
