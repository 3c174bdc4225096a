#include "Dialect/Diff.h"

using namespace mlir;
using namespace loopgrad::diff;

LogicalResult RecurseOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifySignature(*this, getCalleeAttr(), symbols, getOperandTypes(), getResultTypes());
}
