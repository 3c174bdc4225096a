#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Diff.dialect.h.inc"
#include "Diff.enum.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Diff.attrdef.h.inc"
#define GET_TYPEDEF_CLASSES
#include "Diff.typedef.h.inc"
#define GET_OP_CLASSES
#include "Diff.op.h.inc"

namespace loopgrad::diff {

/// The type of the function that `op` names. It is an error if that has no body.
mlir::FailureOr<mlir::FunctionType> signatureOf(mlir::Operation *op, mlir::FlatSymbolRefAttr name,
                                                mlir::SymbolTableCollection &symbols);

/// Checks that `op` names a function with a body, and with these types.
mlir::LogicalResult verifySignature(mlir::Operation *op, mlir::FlatSymbolRefAttr name,
                                    mlir::SymbolTableCollection &symbols, mlir::TypeRange arguments,
                                    mlir::TypeRange results);

} // namespace loopgrad::diff
