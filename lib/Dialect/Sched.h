#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Sched.dialect.h.inc"
#include "Sched.enum.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Sched.attrdef.h.inc"
#define GET_OP_CLASSES
#include "Sched.op.h.inc"
