#include "Dialect/Diff.h"

using namespace mlir;
using namespace loopgrad::diff;

void ForeignOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!getEffect() && llvm::none_of(getOperandTypes(), llvm::IsaPred<MemRefType>))
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult ForeignOp::verify() {
  SmallVector<Type> tensors(
      llvm::make_filter_range(getOuts().getTypes(), llvm::IsaPred<RankedTensorType>));
  TypeRange results = getResultTypes();
  if (!llvm::equal(tensors, results.take_front(tensors.size())))
    return emitOpError() << "needs a result for each tensor in its outs, with the same type";
  if (llvm::any_of(results.drop_front(tensors.size()), llvm::IsaPred<ShapedType>))
    return emitOpError() << "gives an array that is not one of its outs";
  if (getEffect() == Effect::Output && (!results.empty() || !getOuts().empty()))
    return emitOpError() << "is output, which may be skipped, so it cannot give anything";
  return success();
}
