// The test for the normal form that --normalize establishes. Several passes of each compile make
// it, so it is here and not in Python.
#include "Compiler/Compiler.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace loopgrad {
namespace {

bool isArithmetic(Operation *op) {
  StringRef dialect = op->getName().getDialectNamespace();
  return dialect == "arith" || dialect == "math";
}

bool hasOneScalarResult(Operation &op) {
  return op.getNumResults() == 1 && op.getResult(0).getType().isIntOrIndexOrFloat();
}

bool isLinear(AffineMap map) {
  bool linear = map.getNumSymbols() == 0;
  map.walkExprs([&](AffineExpr expr) {
    AffineExprKind kind = expr.getKind();
    linear &= kind != AffineExprKind::Mod && kind != AffineExprKind::FloorDiv &&
              kind != AffineExprKind::CeilDiv;
  });
  return linear;
}

bool isScalarOp(Operation &op) {
  bool isKnown = isArithmetic(&op) || isa<linalg::IndexOp, tensor::ExtractOp>(op) ||
                 op.getName().getStringRef() == "diff.stop_gradient";
  return isKnown && hasOneScalarResult(op);
}

/// Whether arithmetic computes a value from constants alone. CSE makes a body capture such values.
bool isConstantExpression(Value value) {
  SetVector<Value> inputs;
  inputs.insert(value);
  for (size_t k = 0; k < inputs.size(); ++k) {
    Operation *op = inputs[k].getDefiningOp();
    if (!op || !isScalarOp(*op) || isa<linalg::IndexOp>(op))
      return false;
    inputs.insert_range(op->getOperands());
  }
  return true;
}

/// Whether a body is straight-line scalar code that captures only constants and tensors.
bool isScalarCode(Block &body) {
  auto isAvailable = [&](Value value) {
    return value.getParentBlock() == &body || isa<TensorType>(value.getType()) ||
           isConstantExpression(value);
  };
  for (Operation &op : body.without_terminator())
    if (!isScalarOp(op) || !llvm::all_of(op.getOperands(), isAvailable))
      return false;
  return llvm::all_of(body.getTerminator()->getOperands(), isAvailable);
}

class Checker {
public:
  explicit Checker(const NormalOps &ops)
      : kept(llvm::from_range, ops.kept), expanded(llvm::from_range, ops.expanded),
        combiners(llvm::from_range, ops.combiners), flagCombiners(llvm::from_range, ops.onFlags) {}

  bool isNormal(Operation *op) const {
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return hasOneScalarResult(*op) || isa<DenseElementsAttr>(constant.getValue());
    if (auto generic = dyn_cast<linalg::GenericOp>(op))
      return isNormalGeneric(generic);
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return loop.getInductionVar().getType().isIndex() && !loop.getUnsignedCmp() &&
             getConstantIntValue(loop.getStep()).value_or(1) > 0;
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return !branch.getElseRegion().empty();
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
      int64_t axis = dim.getConstantIndex().value_or(-1);
      return type && 0 <= axis && axis < type.getRank();
    }
    OperationName name = op->getName();
    if (isArithmetic(op))
      return hasOneScalarResult(*op) && !expanded.contains(name.getStringRef()) &&
             !op->hasAttr("roundingmode");
    return kept.contains(name.getStringRef()) || kept.contains(name.getDialectNamespace());
  }

private:
  /// The form of ir/generic.py.
  bool isNormalGeneric(linalg::GenericOp op) const {
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    Block &body = *op.getBody();
    if (op.getNumResults() != 1 || !llvm::all_of(maps, isLinear) || !isScalarCode(body))
      return false;
    unsigned loops = op.getNumLoops(), rank = op.getNumParallelLoops();
    SmallVector<utils::IteratorType> kinds = op.getIteratorTypesArray();
    AffineMap identity = AffineMap::getMultiDimIdentityMap(loops, op.getContext());
    if (llvm::is_contained(ArrayRef(kinds).take_front(rank), utils::IteratorType::reduction) ||
        maps.back() != identity.getSliceMap(0, rank))
      return false;
    Value old = body.getArguments().back();
    if (rank == loops)
      return old.use_empty() && op.getOutputs().front().getDefiningOp<tensor::EmptyOp>();
    Operation *combiner = body.getTerminator()->getPrevNode();
    const llvm::StringSet<> &allowed = old.getType().isInteger(1) ? flagCombiners : combiners;
    return combiner && allowed.contains(combiner->getName().getStringRef()) && old.hasOneUse() &&
           *old.user_begin() == combiner &&
           body.getTerminator()->getOperand(0) == combiner->getResult(0);
  }

  llvm::StringSet<> kept, expanded, combiners, flagCombiners;
};

} // namespace

void *findNonNormal(void *block, const NormalOps &ops) {
  Checker checker(ops);
  Operation *found = nullptr;
  static_cast<Block *>(block)->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->getName().getStringRef() == "sched.kernel") // Its verifier covers its body.
      return WalkResult::skip();
    if (checker.isNormal(op))
      return WalkResult::advance();
    found = op;
    return WalkResult::interrupt();
  });
  return found;
}

} // namespace loopgrad
