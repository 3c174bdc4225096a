#include "Dialect/Diff.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace loopgrad::diff;

/// Checks that the results are a state of numbers, which the inputs start with.
static LogicalResult verifyState(Operation *op, TypeRange inputs) {
  TypeRange state = op->getResultTypes();
  if (state.empty())
    return op->emitOpError() << "needs a state of at least one value";
  if (!llvm::equal(inputs.take_front(state.size()), state))
    return op->emitOpError() << "needs inputs that start with the types of its results";
  for (Type type : state)
    if (!(isa<RankedTensorType>(type) ? getElementTypeOrSelf(type) : type).isIntOrIndexOrFloat())
      return op->emitOpError() << "needs a state of scalars and ranked tensors, not " << type;
  return success();
}

template <typename Op>
static LogicalResult verifyStep(Op op, FlatSymbolRefAttr name, SymbolTableCollection &symbols) {
  return verifySignature(op, name, symbols, op.getInputs().getTypes(), op.getResultTypes());
}

LogicalResult FixedPointOp::verify() {
  if (!llvm::is_contained({"forward", "tangent", "adjoint"}, getSolve()))
    return emitOpError() << "is a forward, tangent or adjoint solve, not " << getSolveAttr();
  return verifyState(*this, getInputs().getTypes());
}

LogicalResult FixedPointOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyStep(*this, getCalleeAttr(), symbols);
}

LogicalResult ReversibleOp::verify() {
  for (ArrayRef<int64_t> numbers : {getChecked(), getSums()})
    for (int64_t number : numbers)
      if (number < 0 || number >= getNumResults())
        return emitOpError() << "names result " << number << ", but has " << getNumResults();
  SmallVector<Type> checked;
  for (int64_t number : getChecked())
    checked.push_back(getResult(number).getType());
  if (!llvm::equal(checked, getExpected().getTypes()))
    return emitOpError() << "needs expected values of types (" << checked << ")";
  return verifyState(*this, getInputs().getTypes());
}

LogicalResult ReversibleOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return success(succeeded(verifyStep(*this, getCalleeAttr(), symbols)) &&
                 succeeded(verifyStep(*this, getInverseAttr(), symbols)));
}

LogicalResult UndoOp::verify() { return verifyState(*this, getInputs().getTypes()); }

LogicalResult UndoOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return success(succeeded(verifyStep(*this, getCalleeAttr(), symbols)) &&
                 succeeded(verifyStep(*this, getInverseAttr(), symbols)));
}
