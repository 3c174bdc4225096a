// What MLIR's Python bindings cannot answer, or answer too slowly: in a walk over a whole region,
// each operation and value on the way would need a wrapper.
#include "Compiler/Compiler.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Operation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace loopgrad {
namespace {

Block *asBlock(void *opaque) { return static_cast<Block *>(opaque); }

template <typename Visit>
void preOrder(Block *block, Visit visit) {
  block->walk<WalkOrder::PreOrder>(visit);
}

} // namespace

std::vector<void *> findOperations(void *block, const std::vector<std::string> &names) {
  llvm::StringSet<> wanted(llvm::from_range, names);
  std::vector<void *> found;
  preOrder(asBlock(block), [&](Operation *op) {
    OperationName name = op->getName();
    if (wanted.contains(name.getStringRef()) || wanted.contains(name.getDialectNamespace()))
      found.push_back(op);
  });
  return found;
}

size_t countOperations(void *block) {
  size_t count = 0;
  preOrder(asBlock(block), [&](Operation *) { ++count; });
  return count;
}

std::vector<FreeValue> freeValues(const std::vector<void *> &blocks) {
  DenseSet<Value> defined;
  SetVector<Value> used;
  for (void *block : blocks) {
    defined.insert_range(asBlock(block)->getArguments());
    preOrder(asBlock(block), [&](Operation *op) {
      used.insert_range(op->getOperands());
      defined.insert_range(op->getResults());
      for (Region &region : op->getRegions())
        for (Block &inner : region)
          defined.insert_range(inner.getArguments());
    });
  }
  std::vector<FreeValue> found;
  for (Value value : used)
    if (!defined.contains(value))
      found.push_back({value.getAsOpaquePointer(), isa<OpResult>(value)});
  return found;
}

std::vector<void *> typesUnder(void *operation) {
  SetVector<Type> types;
  static_cast<Operation *>(operation)->walk([&](Operation *op) {
    types.insert_range(op->getResultTypes());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        types.insert_range(block.getArgumentTypes());
  });
  std::vector<void *> found;
  for (Type type : types)
    found.push_back(const_cast<void *>(type.getAsOpaquePointer()));
  return found;
}

std::string fingerprint(void *operation) {
  std::string bytes;
  auto add = [&](auto word) { bytes.append(reinterpret_cast<const char *>(&word), sizeof word); };
  DenseMap<Value, unsigned> numbers;
  auto addValue = [&](Value value) {
    auto [entry, isNew] = numbers.try_emplace(value, numbers.size());
    add(entry->second);
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    if (isNew)
      add(constant ? constant.getValue().getAsOpaquePointer() : nullptr);
  };
  // Names, types and attributes are uniqued by the context, so their addresses identify them.
  std::function<void(Operation &)> addOperation = [&](Operation &op) {
    add(op.getName().getAsOpaquePointer());
    add(op.getAttrDictionary().getAsOpaquePointer());
    add(op.getNumResults());
    for (Type type : op.getResultTypes())
      add(type.getAsOpaquePointer());
    add(op.getNumOperands());
    llvm::for_each(op.getOperands(), addValue);
    llvm::for_each(op.getResults(), addValue);
    for (Region &region : op.getRegions()) {
      add(region.getBlocks().size());
      for (Block &block : region) {
        add(block.getNumArguments());
        llvm::for_each(block.getArguments(), addValue);
        add(block.getOperations().size());
        llvm::for_each(block, addOperation);
      }
    }
  };
  addOperation(*static_cast<Operation *>(operation));
  return bytes;
}

void replaceOperands(void *operation, const std::vector<std::pair<void *, void *>> &pairs) {
  DenseMap<void *, void *> mapping(pairs.begin(), pairs.end());
  static_cast<Operation *>(operation)->walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (void *other = mapping.lookup(operand.get().getAsOpaquePointer()))
        operand.set(Value::getFromOpaquePointer(other));
  });
}

unsigned memoryEffects(void *operation) {
  auto effects = getEffectsRecursively(static_cast<Operation *>(operation));
  if (!effects)
    return effectRead | effectWrite | effectAllocate | effectFree;
  unsigned found = 0;
  for (const MemoryEffects::EffectInstance &each : *effects)
    found |= isa<MemoryEffects::Read>(each.getEffect())       ? effectRead
             : isa<MemoryEffects::Allocate>(each.getEffect()) ? effectAllocate
             : isa<MemoryEffects::Free>(each.getEffect())     ? effectFree
                                                              : effectWrite;
  return found;
}

bool isAlwaysSpeculatable(void *context, const std::string &name) {
  auto registered = RegisteredOperationName::lookup(name, static_cast<MLIRContext *>(context));
  return registered && registered->hasTrait<OpTrait::AlwaysSpeculatableImplTrait>();
}

} // namespace loopgrad
