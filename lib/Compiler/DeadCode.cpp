// Removing unused code, and the values that loops and branches pass on for nothing.
#include "Compiler/Compiler.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace loopgrad {
namespace {

bool isStructured(Operation *op) { return isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op); }

Operation *end(Operation *op, unsigned region) { return &op->getRegion(region).front().back(); }

Value argument(Operation *op, unsigned region, unsigned number) {
  return op->getRegion(region).getArgument(number);
}

/// One position in the lists of values that enter or leave the regions of an scf op.
struct Lane {
  Operation *op;
  SmallVector<OpOperand *, 2> sources;
  SmallVector<Value, 2> targets;
};

std::vector<Lane> lanesOf(Operation *op) {
  std::vector<Lane> lanes;
  auto passed = [&](unsigned region, unsigned k) { return &end(op, region)->getOpOperand(k); };
  for (OpResult result : op->getResults()) {
    unsigned k = result.getResultNumber();
    if (isa<scf::IfOp>(op))
      lanes.push_back({op, {passed(0, k), passed(1, k)}, {result}});
    else if (isa<scf::ForOp>(op))
      lanes.push_back(
          {op, {&op->getOpOperand(k + 3), passed(0, k)}, {argument(op, 0, k + 1), result}});
    else
      lanes.push_back({op, {passed(0, k + 1)}, {argument(op, 1, k), result}});
  }
  if (isa<scf::WhileOp>(op))
    for (unsigned k = 0; k < op->getNumOperands(); ++k)
      lanes.push_back({op, {&op->getOpOperand(k), passed(1, k)}, {argument(op, 0, k)}});
  return lanes;
}

/// The values that decide how often a structured op's regions run.
ValueRange controls(Operation *op) {
  if (isa<scf::WhileOp>(op))
    return end(op, 0)->getOperands().take_front();
  return op->getOperands().take_front(isa<scf::ForOp>(op) ? 3 : 1);
}

/// Replaces a structured op by one without some lanes, whose targets only dead lanes use.
void narrow(Operation *op, ArrayRef<const Lane *> dropped) {
  SmallVector<OpOperand *> sources;
  DenseSet<Value> targets;
  for (const Lane *lane : dropped) {
    sources.append(lane->sources);
    targets.insert_range(lane->targets);
    for (Value target : lane->targets)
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
class Marks {
public:
  Marks(Block &entry, const std::function<bool(void *)> &isPure) : entry(entry), isPure(isPure) {
    append_range(pending, entry.back().getOperands());
    scan(entry);
    while (!pending.empty())
      markValue(pending.pop_back_val());
  }

  void sweep(Block &block) {
    // A dead value can still feed a dead lane, which goes only with the op around it.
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
    SmallVector<const Lane *> dropped;
    for (const Lane &lane : lanes[op])
      if (none_of(lane.targets, [&](Value target) { return needed.contains(target); }))
        dropped.push_back(&lane);
    if (!dropped.empty())
      narrow(op, dropped);
  }

  bool hasEffect(Operation *op) {
    auto [found, isNew] =
        pure.try_emplace({op->getName(), op->getAttrDictionary(), op->getNumResults()});
    if (isNew)
      found->second = isPure(op);
    return !found->second;
  }

  void scan(Block &block) {
    for (Operation &op : drop_end(block)) {
      if (!isStructured(&op)) {
        if (hasEffect(&op))
          markOperation(&op);
        continue;
      }
      for (const Lane &lane : lanes[&op] = lanesOf(&op))
        for (Value target : lane.targets)
          laneOf[target] = &lane;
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
    const Lane *lane = laneOf.lookup(value);
    if (!lane)
      return markOperation(value.getDefiningOp());
    for (OpOperand *source : lane->sources)
      pending.push_back(source->get());
    markOperation(lane->op);
  }

  Block &entry;
  const std::function<bool(void *)> &isPure;
  DenseMap<std::tuple<OperationName, Attribute, unsigned>, bool> pure;
  DenseMap<Operation *, std::vector<Lane>> lanes;
  DenseMap<Value, const Lane *> laneOf;
  DenseSet<Operation *> live;
  DenseSet<Value> needed;
  SmallVector<Value> pending;
};

} // namespace

void removeDeadCode(void *block, const std::function<bool(void *)> &isPure) {
  auto *entry = static_cast<Block *>(block);
  Marks(*entry, isPure).sweep(*entry);
}

} // namespace loopgrad
