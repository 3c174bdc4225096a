#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Diff.dialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "Diff.typedef.h.inc"
#define GET_OP_CLASSES
#include "Diff.op.h.inc"
