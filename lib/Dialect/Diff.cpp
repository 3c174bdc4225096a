#include "Dialect/Diff.h"
#include "Dialect/Budgets.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace loopgrad::diff;

/// A callee may have any effect, unless a later op has the same ones again.
static void addCallEffects(Operation *call,
                           SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (call->hasAttr("diff.repeated"))
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

#include "Diff.dialect.cpp.inc"
#include "Diff.enum.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "Diff.attrdef.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "Diff.typedef.cpp.inc"
#define GET_OP_CLASSES
#include "Diff.op.cpp.inc"

void DiffDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Diff.attrdef.cpp.inc"
      >();
  addTypes<BudgetType, TapeType>();
  addOperations<
#define GET_OP_LIST
#include "Diff.op.cpp.inc"
      >();
}

LogicalResult TapeType::verify(function_ref<InFlightDiagnostic()> emitError, Type entry) {
  Type scalar = isa<RankedTensorType, MemRefType>(entry) ? getElementTypeOrSelf(entry) : entry;
  if (!scalar.isIntOrIndexOrFloat())
    return emitError() << "a tape holds scalars or ranked arrays, not " << entry;
  return success();
}

LogicalResult PushOp::verify() {
  Type held = getTape().getType().getEntryType(), given = getEntry().getType();
  // A push copies its entry, so the layout of a memref does not matter.
  if (auto view = dyn_cast<MemRefType>(given))
    given = MemRefType::get(view.getShape(), view.getElementType());
  if (held != given)
    return emitOpError() << "pushes " << given << " on a tape of " << held;
  return success();
}

LogicalResult BudgetOp::verify() { return loopgrad::verifyParents(*this, getParents()); }

FailureOr<FunctionType> loopgrad::diff::signatureOf(Operation *op, FlatSymbolRefAttr name,
                                                    SymbolTableCollection &symbols) {
  auto function = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(op, name);
  if (!function || function.isExternal())
    return op->emitOpError() << name << " is not a function with a body";
  return FunctionType::get(op->getContext(), function.getArgumentTypes(),
                           function.getResultTypes());
}

LogicalResult loopgrad::diff::verifySignature(Operation *op, FlatSymbolRefAttr name,
                                              SymbolTableCollection &symbols, TypeRange arguments,
                                              TypeRange results) {
  FailureOr<FunctionType> found = signatureOf(op, name, symbols);
  auto expected = FunctionType::get(op->getContext(), arguments, results);
  if (succeeded(found) && *found != expected)
    return op->emitOpError() << name << " has the type " << *found << ", but must have "
                             << expected;
  return found;
}

LogicalResult CheckpointOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifySignature(*this, getCalleeAttr(), symbols, getOperandTypes(), getResultTypes());
}

LogicalResult InvokeOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getOwned() > getInputs().size())
    return emitOpError() << "owns more arguments than it has";
  return verifySignature(*this, getCalleeAttr(), symbols, getOperandTypes(), getResultTypes());
}

/// Appends the types at `positions` to `picked`, checking that each can be differentiated.
static LogicalResult pick(Operation *op, TypeRange types, ArrayRef<int64_t> positions,
                          StringRef noun, SmallVectorImpl<Type> &picked) {
  llvm::SmallDenseSet<int64_t> seen;
  for (int64_t position : positions) {
    if (position < 0 || position >= static_cast<int64_t>(types.size()))
      return op->emitOpError() << "names " << noun << " " << position << ", but the callee has "
                               << types.size();
    if (!seen.insert(position).second)
      return op->emitOpError() << "names " << noun << " " << position << " twice";
    if (!isa<FloatType>(getElementTypeOrSelf(types[position])))
      return op->emitOpError() << noun << " " << position << " has type " << types[position]
                               << ", which is not floating point";
    picked.push_back(types[position]);
  }
  return success();
}

enum class Mode { Forward, Reverse };

template <typename DerivativeOp>
static LogicalResult verifyDerivative(DerivativeOp op, SymbolTableCollection &symbols,
                                      ArrayRef<int64_t> of, std::optional<TypeRange> seeds,
                                      Mode mode) {
  FailureOr<FunctionType> callee = signatureOf(op, op.getCalleeAttr(), symbols);
  if (failed(callee))
    return failure();
  if (!llvm::equal(callee->getInputs(), op.getInputs().getTypes()))
    return op.emitOpError() << "operands do not match the callee's arguments ("
                            << callee->getInputs() << ")";
  SmallVector<Type> arguments, results;
  if (failed(pick(op, callee->getInputs(), op.getWrt(), "argument", arguments)) ||
      failed(pick(op, callee->getResults(), of, "result", results)))
    return failure();
  ArrayRef<Type> seeded = mode == Mode::Forward ? arguments : results;
  if (seeds && !llvm::equal(*seeds, seeded))
    return op.emitOpError() << "expects seeds of types (" << seeded << ")";
  if (!seeds && !isa<FloatType>(results.front()))
    return op.emitOpError() << "needs a scalar first result, not " << results.front();
  SmallVector<Type> expected(callee->getResults());
  llvm::append_range(expected, mode == Mode::Forward ? results : arguments);
  if (!llvm::equal(expected, op.getOutputs().getTypes()))
    return op.emitOpError() << "expects results of types (" << expected << ")";
  return success();
}

LogicalResult GradOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyDerivative(*this, symbols, {0}, std::nullopt, Mode::Reverse);
}

LogicalResult VjpOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyDerivative(*this, symbols, getOf(), TypeRange(getSeeds()), Mode::Reverse);
}

LogicalResult JvpOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyDerivative(*this, symbols, getOf(), TypeRange(getSeeds()), Mode::Forward);
}
