// Removing unused code, and the values that loops and branches pass on for nothing.
#include "Compiler/Compiler.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

using namespace mlir;

namespace loopgrad {
namespace {

bool isStructured(Operation *op) { return isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op); }

Operation *end(Operation *op, unsigned region) { return &op->getRegion(region).front().back(); }

Value argument(Operation *op, unsigned region, unsigned number) {
  return op->getRegion(region).getArgument(number);
}

/// A value that an scf op carries: the operands that flow into it, and the block arguments and
/// results that it flows to. It is `Carry` in python/loopgrad/ir/control.py.
struct Carried {
  Operation *op;
  SmallVector<OpOperand *, 2> sources;
  SmallVector<Value, 2> targets;
};

std::vector<Carried> carriedBy(Operation *op) {
  std::vector<Carried> carried;
  auto passed = [&](unsigned region, unsigned k) { return &end(op, region)->getOpOperand(k); };
  for (OpResult result : op->getResults()) {
    unsigned k = result.getResultNumber();
    if (isa<scf::IfOp>(op))
      carried.push_back({op, {passed(0, k), passed(1, k)}, {result}});
    else if (isa<scf::ForOp>(op))
      carried.push_back(
          {op, {&op->getOpOperand(k + 3), passed(0, k)}, {argument(op, 0, k + 1), result}});
    else
      carried.push_back({op, {passed(0, k + 1)}, {argument(op, 1, k), result}});
  }
  if (isa<scf::WhileOp>(op))
    for (unsigned k = 0; k < op->getNumOperands(); ++k)
      carried.push_back({op, {&op->getOpOperand(k), passed(1, k)}, {argument(op, 0, k)}});
  return carried;
}

/// The values that decide how often a structured op's regions run.
ValueRange controls(Operation *op) {
  if (isa<scf::WhileOp>(op))
    return end(op, 0)->getOperands().take_front();
  return op->getOperands().take_front(isa<scf::ForOp>(op) ? 3 : 1);
}

/// Replaces a structured op by one without some carried values, which only dead ones use.
void narrow(Operation *op, ArrayRef<const Carried *> dropped) {
  SmallVector<OpOperand *> sources;
  DenseSet<Value> targets;
  for (const Carried *each : dropped) {
    sources.append(each->sources);
    targets.insert_range(each->targets);
    for (Value target : each->targets)
      target.dropAllUses();
  }
  llvm::sort(sources, [](OpOperand *left, OpOperand *right) {
    return left->getOperandNumber() > right->getOperandNumber();
  });
  for (OpOperand *source : sources)
    source->getOwner()->eraseOperand(source->getOperandNumber());
  for (Region &region : op->getRegions())
    region.front().eraseArguments([&](BlockArgument each) { return targets.contains(each); });

  SmallVector<Value> kept(llvm::make_filter_range(
      op->getResults(), [&](Value result) { return !targets.contains(result); }));
  OperationState state(op->getLoc(), op->getName(), op->getOperands(), ValueRange(kept).getTypes());
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  Operation *made = OpBuilder(op).create(state);
  for (auto [old, result] : zip(kept, made->getResults()))
    old.replaceAllUsesWith(result);
  op->erase();
}

/// The operations and values that a function's results or checks depend on.
class Liveness {
public:
  explicit Liveness(Block &entry) : entry(entry) {
    append_range(pending, entry.back().getOperands());
    scan(entry);
    while (!pending.empty())
      markValue(pending.pop_back_val());
  }

  void sweep(Block &block) {
    // A dead value can still feed a dead carried value, which goes only with the op around it.
    for (Operation &op : make_early_inc_range(drop_begin(reverse(block)))) {
      if (!live.contains(&op)) {
        op.dropAllDefinedValueUses();
        op.erase();
      } else if (isStructured(&op)) {
        sweepInside(&op);
      }
    }
  }

private:
  void sweepInside(Operation *op) {
    for (Region &region : op->getRegions())
      for (Block &inner : region)
        sweep(inner);
    SmallVector<const Carried *> dropped;
    for (const Carried &each : carried[op])
      if (none_of(each.targets, [&](Value target) { return needed.contains(target); }))
        dropped.push_back(&each);
    if (!dropped.empty())
      narrow(op, dropped);
  }

  void scan(Block &block) {
    for (Operation &op : drop_end(block)) {
      if (!isStructured(&op)) {
        if (!wouldOpBeTriviallyDead(&op))
          markOperation(&op);
        continue;
      }
      for (const Carried &each : carried[&op] = carriedBy(&op))
        for (Value target : each.targets)
          carrierOf[target] = &each;
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          scan(inner);
      if (isa<scf::WhileOp>(op) && matchPattern(controls(&op)[0], m_One()))
        markOperation(&op); // It never ends, which is an effect.
    }
  }

  void markOperation(Operation *op) {
    for (; op && op != entry.getParentOp() && live.insert(op).second; op = op->getParentOp()) {
      if (isStructured(op))
        append_range(pending, controls(op));
      else
        op->walk([&](Operation *inner) { append_range(pending, inner->getOperands()); });
    }
  }

  void markValue(Value value) {
    if (!needed.insert(value).second)
      return;
    const Carried *each = carrierOf.lookup(value);
    if (!each)
      return markOperation(value.getDefiningOp());
    for (OpOperand *source : each->sources)
      pending.push_back(source->get());
    markOperation(each->op);
  }

  Block &entry;
  DenseMap<Operation *, std::vector<Carried>> carried;
  DenseMap<Value, const Carried *> carrierOf;
  DenseSet<Operation *> live;
  DenseSet<Value> needed;
  SmallVector<Value> pending;
};

} // namespace

void removeDeadCode(void *block) {
  auto *entry = static_cast<Block *>(block);
  Liveness(*entry).sweep(*entry);
}

} // namespace loopgrad
