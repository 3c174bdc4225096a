// What `diff.budget` and `device.budget` both require.
#pragma once

#include "mlir/IR/Operation.h"

namespace loopgrad {

/// The parent of each loop is an earlier loop, or -1 if it has none.
inline mlir::LogicalResult verifyParents(mlir::Operation *op, llvm::ArrayRef<int64_t> parents) {
  for (auto [loop, parent] : llvm::enumerate(parents))
    if (parent < -1 || parent >= static_cast<int64_t>(loop))
      return op->emitOpError() << "loop " << loop << " has the parent " << parent;
  return mlir::success();
}

} // namespace loopgrad
