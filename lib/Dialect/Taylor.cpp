#include "Dialect/Diff.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace loopgrad::diff;

/// Appends each type at `positions` as often as `counts` says, checking that it has derivatives.
static LogicalResult repeat(TaylorOp op, TypeRange types, ArrayRef<int64_t> positions,
                            ArrayRef<int64_t> counts, StringRef noun,
                            SmallVectorImpl<Type> &repeated) {
  llvm::SmallDenseSet<int64_t> seen;
  for (auto [position, count] : llvm::zip_equal(positions, counts)) {
    if (position < 0 || position >= static_cast<int64_t>(types.size()) ||
        !seen.insert(position).second || !isa<FloatType>(getElementTypeOrSelf(types[position])))
      return op.emitOpError() << "must name distinct floating-point " << noun << "s, but names "
                              << position;
    repeated.append(count, types[position]);
  }
  return success();
}

LogicalResult TaylorOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> callee = signatureOf(*this, getCalleeAttr(), symbols);
  if (failed(callee) || failed(verifySignature(*this, getCalleeAttr(), symbols,
                                               getInputs().getTypes(), callee->getResults())))
    return failure();
  int64_t order = getOrder();
  if (getDegrees().size() != getWrt().size() ||
      llvm::any_of(getDegrees(), [&](int64_t degree) { return degree < 1 || degree > order; }))
    return emitOpError() << "needs a degree from 1 to " << order << " for each argument in wrt";
  SmallVector<Type> seeds, results(callee->getResults());
  SmallVector<int64_t> orders(getOf().size(), order);
  if (failed(repeat(*this, callee->getInputs(), getWrt(), getDegrees(), "argument", seeds)) ||
      failed(repeat(*this, callee->getResults(), getOf(), orders, "result", results)))
    return failure();
  if (!llvm::equal(seeds, getSeeds().getTypes()))
    return emitOpError() << "expects seeds of types (" << seeds << ")";
  if (!llvm::equal(results, getOutputs().getTypes()))
    return emitOpError() << "expects results of types (" << results << ")";
  return success();
}
