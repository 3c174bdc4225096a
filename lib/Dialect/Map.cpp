#include "Dialect/Diff.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace loopgrad::diff;

/// The type of a batch of values of a type, or null if those cannot be stacked.
static Type stacked(Type type, int64_t size) {
  SmallVector<int64_t> shape{size};
  if (auto array = dyn_cast<RankedTensorType>(type))
    llvm::append_range(shape, array.getShape());
  else if (!type.isIntOrIndexOrFloat())
    return {};
  return RankedTensorType::get(shape, getElementTypeOrSelf(type));
}

/// Checks that `given` are the `own` types, stacked where being in `listed` equals `stacksListed`.
static LogicalResult verifyStacks(MapOp op, StringRef noun, TypeRange own, TypeRange given,
                                  ArrayRef<int64_t> listed, bool stacksListed, int64_t size) {
  if (own.size() != given.size())
    return op.emitOpError() << "has " << given.size() << " " << noun << "s, but the callee has "
                            << own.size();
  for (int64_t position : listed)
    if (position < 0 || position >= static_cast<int64_t>(own.size()) ||
        llvm::count(listed, position) > 1)
      return op.emitOpError() << "must list distinct " << noun << "s below " << own.size();
  for (auto [position, type] : llvm::enumerate(own)) {
    bool stacks = llvm::is_contained(listed, static_cast<int64_t>(position)) == stacksListed;
    Type wide = stacked(type, size), expected = stacks ? wide : type;
    if (!wide)
      return op.emitOpError() << noun << " " << position << " must be a scalar or a ranked tensor";
    if (given[position] != expected)
      return op.emitOpError() << noun << " " << position << " must have type " << expected;
  }
  return success();
}

LogicalResult MapOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> callee = signatureOf(*this, getCalleeAttr(), symbols);
  if (failed(callee))
    return failure();
  RankedTensorType first;
  if (!getMapped().empty() && static_cast<uint64_t>(getMapped()[0]) < getInputs().size())
    first = dyn_cast<RankedTensorType>(getInputs()[getMapped()[0]].getType());
  if (!first || first.getRank() == 0)
    return emitOpError() << "must map an input that has an axis";
  int64_t size = first.getDimSize(0);
  if (failed(verifyStacks(*this, "input", callee->getInputs(), getOperandTypes(), getMapped(), true,
                          size)))
    return failure();
  return verifyStacks(*this, "result", callee->getResults(), getResultTypes(),
                      getShared().value_or(ArrayRef<int64_t>()), false, size);
}
