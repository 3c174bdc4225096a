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

LogicalResult FixedPointOp::verify() { return verifyState(*this, getInputs().getTypes()); }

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

/// Checks that `vector` is floating-point values, which the inputs start with.
static LogicalResult verifyVector(Operation *op, TypeRange inputs, TypeRange vector) {
  auto holdsFloats = [](Type type) { return isa<FloatType>(getElementTypeOrSelf(type)); };
  if (vector.empty() || !llvm::all_of(vector, holdsFloats))
    return op->emitOpError() << "needs a callee that gives floating-point values, and nothing else";
  if (!llvm::equal(inputs.take_front(vector.size()), vector))
    return op->emitOpError() << "needs inputs that start with the types of its callee's results";
  return success();
}

LogicalResult RootOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (failed(verifyStep(*this, getCalleeAttr(), symbols)) ||
      failed(verifyVector(*this, getInputs().getTypes(), getResultTypes())))
    return failure();
  SmallVector<Type> arguments(getResultTypes());
  llvm::append_range(arguments, getInputs().getTypes());
  for (FlatSymbolRefAttr name : {getSolverAttr(), getTransposedAttr()})
    if (failed(verifySignature(*this, name, symbols, arguments, getResultTypes())))
      return failure();
  return success();
}

LogicalResult LinearSolveOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FunctionType> product = signatureOf(*this, getCalleeAttr(), symbols);
  if (failed(product))
    return failure();
  TypeRange inputs = getInputs().getTypes(), vector = product->getResults();
  if (failed(verifySignature(*this, getCalleeAttr(), symbols, inputs, vector)) ||
      failed(verifyVector(*this, inputs, vector)) ||
      failed(verifyStep(*this, getSolverAttr(), symbols)))
    return failure();
  for (FlatSymbolRefAttr name : {getSolverAttr(), getTransposedAttr()}) {
    if (!name)
      continue;
    FailureOr<FunctionType> solver = signatureOf(*this, name, symbols);
    if (failed(solver))
      return failure();
    SmallVector<Type> results(vector);
    if (solver->getNumResults() > vector.size())
      llvm::append_range(results, solver->getResults().drop_front(vector.size()));
    if (failed(verifySignature(*this, name, symbols, inputs, results)))
      return failure();
  }
  return success();
}
