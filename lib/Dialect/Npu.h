#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace loopgrad::npu {
bool isBuffer(mlir::Type type);
}

#include "Npu.dialect.h.inc"
#include "Npu.enum.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Npu.attrdef.h.inc"
#define GET_OP_CLASSES
#include "Npu.op.h.inc"
