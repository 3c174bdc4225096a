#include "Dialect/Diff.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace loopgrad::diff;

using Types = SmallVector<Type>;

static bool holdsFloats(Type type) { return isa<FloatType>(getElementTypeOrSelf(type)); }

static Types floatResults(Operation *op) {
  return llvm::filter_to_vector(op->getResultTypes(), holdsFloats);
}

static Types joined(TypeRange first, TypeRange second) {
  Types both(first);
  llvm::append_range(both, second);
  return both;
}

/// Checks an op's callee and `wrt`, and gives the types of the operands in `wrt`.
template <typename Call>
static FailureOr<Types> verifyCall(Call op, SymbolTableCollection &symbols) {
  if (failed(verifySignature(op, op.getCalleeAttr(), symbols, op.getOperandTypes(),
                             op.getResultTypes())))
    return failure();
  Types chosen;
  for (int64_t number : op.getWrt()) {
    if (number < 0 || number >= op->getNumOperands() || llvm::count(op.getWrt(), number) > 1 ||
        !holdsFloats(op->getOperand(number).getType()))
      return op.emitOpError() << "wrt must list distinct floating-point operands, but has "
                              << number;
    chosen.push_back(op->getOperand(number).getType());
  }
  return chosen;
}

LogicalResult LinearOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!llvm::all_of(getResultTypes(), holdsFloats))
    return emitOpError() << "has a result that is not floating point";
  return verifyCall(*this, symbols);
}

LogicalResult CustomJvpOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<Types> tangents = verifyCall(*this, symbols);
  if (failed(tangents) || !getRule())
    return tangents;
  return verifySignature(*this, getRuleAttr(), symbols, joined(*tangents, getOperandTypes()),
                         joined(getResultTypes(), floatResults(*this)));
}

LogicalResult CustomVjpOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getRule().has_value() != getPullback().has_value())
    return emitOpError() << "needs both a rule and a pullback, or neither";
  for (int64_t number : getZero().value_or(ArrayRef<int64_t>()))
    if (number < 0 || number >= getNumOperands() || llvm::is_contained(getWrt(), number))
      return emitOpError() << "zero must list operands that are not in wrt, but has " << number;
  FailureOr<Types> cotangents = verifyCall(*this, symbols);
  if (failed(cotangents) || !getRule())
    return cotangents;
  FailureOr<FunctionType> rule = signatureOf(*this, getRuleAttr(), symbols);
  if (failed(rule))
    return failure();
  ArrayRef<Type> residuals =
      rule->getResults().drop_front(std::min(getNumResults(), rule->getNumResults()));
  if (failed(verifySignature(*this, getRuleAttr(), symbols, getOperandTypes(),
                             joined(getResultTypes(), residuals))))
    return failure();
  return verifySignature(*this, getPullbackAttr(), symbols, joined(floatResults(*this), residuals),
                         *cotangents);
}
