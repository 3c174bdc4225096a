#include "Dialect/Sched.h"

#include "Dialect/Keywords.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace loopgrad::sched;

#include "Sched.dialect.cpp.inc"
#include "Sched.enum.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "Sched.attrdef.cpp.inc"
#define GET_OP_CLASSES
#include "Sched.op.cpp.inc"

void SchedDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Sched.attrdef.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Sched.op.cpp.inc"
      >();
}

constexpr int64_t maxLanes = 64, maxUnroll = 64;

static bool validLanes(int64_t lanes) { return llvm::isPowerOf2_64(lanes) && lanes <= maxLanes; }

static bool distinctAndBelow(ArrayRef<int64_t> values, int64_t limit) {
  llvm::SmallDenseSet<int64_t> seen;
  return llvm::all_of(values,
                      [&](int64_t v) { return v >= 0 && v < limit && seen.insert(v).second; });
}

static LogicalResult verifyKind(Operation *op, Kind kind, Type type) {
  if ((kind == Kind::And || kind == Kind::Or) && !type.isIntOrIndex())
    return op->emitOpError() << "cannot reduce " << type << " with '" << stringifyKind(kind) << "'";
  return success();
}

static LogicalResult verifyYield(Operation *op, TypeRange expected) {
  Block &body = op->getRegion(0).front();
  if (body.empty() || !isa<YieldOp>(body.back()) ||
      !llvm::equal(body.back().getOperandTypes(), expected))
    return op->emitOpError() << "must end by yielding (" << expected << ")";
  return success();
}

LogicalResult PlanAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               DenseI64ArrayAttr order, DenseI64ArrayAttr tiles,
                               DenseI64ArrayAttr unroll, int64_t vector, int64_t lanes,
                               DenseI64ArrayAttr parallel, DenseI64ArrayAttr stage) {
  int64_t rank = order.size();
  if (!distinctAndBelow(order, rank))
    return emitError() << "order must be a permutation of the dimensions";
  if (tiles.size() != rank || unroll.size() != rank)
    return emitError() << "tiles and unroll need one entry for each dimension";
  if (llvm::any_of(tiles.asArrayRef(), [](int64_t size) { return size < 0; }))
    return emitError() << "a tile size is negative";
  if (llvm::any_of(unroll.asArrayRef(), [](int64_t n) { return n < 1 || n > maxUnroll; }))
    return emitError() << "unroll factors must be from 1 to " << maxUnroll;
  if (!validLanes(lanes))
    return emitError() << "lanes must be a power of two, at most " << maxLanes;
  if (lanes > 1 && (vector < 0 || vector >= rank))
    return emitError() << "the vector dimension is out of range";
  if (!distinctAndBelow(parallel, rank) ||
      llvm::any_of(parallel.asArrayRef(), [&](int64_t d) { return tiles[d] == 0; }))
    return emitError() << "parallel must list distinct, tiled dimensions";
  if (!distinctAndBelow(stage, INT64_MAX))
    return emitError() << "stage must list distinct inputs";
  return success();
}

//===--- sched.kernel ---===//

/// Checks that `map` is linear, and stays inside `type` as far as static extents tell.
static LogicalResult verifyAccess(KernelOp op, AffineMap map, Type type, size_t number) {
  ArrayRef<int64_t> extents = op.getStaticExtents();
  auto shaped = dyn_cast<ShapedType>(type);
  ArrayRef<int64_t> shape = shaped ? shaped.getShape() : ArrayRef<int64_t>();
  if (map.getNumDims() != extents.size() || map.getNumSymbols() ||
      map.getNumResults() != shape.size())
    return op.emitOpError() << "map " << number << " must take " << extents.size()
                            << " dimensions and give " << shape.size() << " indices";
  bool linear = true;
  for (AffineExpr index : map.getResults())
    index.walk([&](AffineExpr e) {
      linear &= !isa<AffineBinaryOpExpr>(e) || e.getKind() == AffineExprKind::Add ||
                (e.getKind() == AffineExprKind::Mul && e.isPureAffine());
    });
  if (!linear)
    return op.emitOpError() << "map " << number << " is not linear";
  if (shape.empty() || llvm::any_of(extents, [](int64_t n) { return n <= 0; }))
    return success();
  SmallVector<int64_t> point(extents.size(), 0), origin = map.compose(point);
  SmallVector<int64_t> low = origin, high = origin;
  for (auto [d, extent] : llvm::enumerate(extents)) {
    point[d] = extent - 1;
    for (auto [axis, index] : llvm::enumerate(map.compose(point)))
      (index < origin[axis] ? low : high)[axis] += index - origin[axis];
    point[d] = 0;
  }
  for (auto [axis, size] : llvm::enumerate(shape))
    if (low[axis] < 0 || (ShapedType::isStatic(size) && high[axis] >= size))
      return op.emitOpError() << "map " << number << " leaves axis " << axis << " of " << type;
  return success();
}

static bool usesReducedDimension(KernelOp op, AffineMap map) {
  unsigned rank = map.getNumDims();
  return llvm::any_of(llvm::seq<unsigned>(rank - op.getReductions(), rank),
                      [&](unsigned d) { return map.isFunctionOfDim(d); });
}

/// Checks that values vary along reduced dimensions only on their way into a `sched.reduce`.
static LogicalResult verifyReductions(KernelOp op, ArrayRef<AffineMap> maps) {
  DenseSet<Value> varying, reduced;
  for (BlockArgument argument : op.getBody()->getArguments())
    if (usesReducedDimension(op, maps[argument.getArgNumber()]))
      varying.insert(argument);
  size_t kept = op.getStaticExtents().size() - op.getReductions();
  for (Operation &inner : *op.getBody()) {
    auto uses = [&](const DenseSet<Value> &set) {
      return llvm::any_of(inner.getOperands(), [&](Value v) { return set.contains(v); });
    };
    if (inner.getNumRegions())
      return inner.emitOpError("has a region, which a kernel's body cannot hold");
    if (auto reduce = dyn_cast<ReduceOp>(inner)) {
      if (varying.contains(reduce.getInit()) || uses(reduced))
        return reduce.emitOpError("depends on another reduction, or starts from a varying value");
      reduced.insert(reduce);
      continue;
    }
    if (isa<YieldOp>(inner) && uses(varying))
      return inner.emitOpError("yields a value that varies along a reduced dimension");
    auto index = dyn_cast<IndexOp>(inner);
    if (uses(varying) || (index && index.getDimension() >= kept))
      varying.insert_range(inner.getResults());
    if (uses(reduced))
      reduced.insert_range(inner.getResults());
  }
  return success();
}

static bool scatters(KernelOp op) {
  return llvm::any_of(*op.getBody(), llvm::IsaPred<memref::AtomicRMWOp>);
}

LogicalResult KernelOp::verifyRegions() {
  ArrayRef<int64_t> extents = getStaticExtents();
  if (llvm::count_if(extents, ShapedType::isDynamic) != static_cast<int64_t>(getExtents().size()) ||
      llvm::any_of(extents, [](int64_t n) { return n < 0 && ShapedType::isStatic(n); }))
    return emitOpError("has invalid extents");
  if (getReductions() > extents.size())
    return emitOpError("reduces more dimensions than it has");
  if (getOuts().empty() == getOutputs().empty() && !(getOuts().empty() && scatters(*this)))
    return emitOpError("needs either outs or results");

  SmallVector<Type> types(getInputs().getTypes());
  llvm::append_range(types, getOuts().getTypes());
  llvm::append_range(types, getOutputs().getTypes());
  auto maps = llvm::to_vector(getMaps().getAsValueRange<AffineMapAttr>());
  if (maps.size() != types.size())
    return emitOpError() << "needs " << types.size() << " maps, one for each input and output";
  size_t inputs = getInputs().size();
  for (auto [number, map] : llvm::enumerate(maps)) {
    if (failed(verifyAccess(*this, map, types[number], number)))
      return failure();
    if (number >= inputs && usesReducedDimension(*this, map))
      return emitOpError() << "output map " << number << " uses a reduced dimension";
  }

  auto elements = llvm::map_to_vector(types, [](Type t) { return getElementTypeOrSelf(t); });
  if (!llvm::equal(getBody()->getArgumentTypes(), ArrayRef(elements).take_front(inputs)))
    return emitOpError("body must take one element of each input");
  if (failed(verifyYield(*this, ArrayRef(elements).drop_front(inputs))))
    return failure();

  if (PlanAttr plan = getPlanAttr()) {
    if (plan.getOrder().size() != static_cast<int64_t>(extents.size()))
      return emitOpError("has a plan for another number of dimensions");
    if (!distinctAndBelow(plan.getOrder().asArrayRef().drop_back(getReductions()),
                          extents.size() - getReductions()))
      return emitOpError("has a plan whose order does not put reductions last");
    if (!distinctAndBelow(plan.getStage(), inputs))
      return emitOpError("has a plan that stages an input that does not exist");
  }
  return verifyReductions(*this, maps);
}

void KernelOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!getOutputs().empty())
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  if (scatters(*this))
    effects.emplace_back(MemoryEffects::Write::get());
  for (OpOperand &out : getOutsMutable())
    effects.emplace_back(MemoryEffects::Write::get(), &out);
}

LogicalResult IndexOp::verify() {
  if (getDimension() >= (*this)->getParentOfType<KernelOp>().getStaticExtents().size())
    return emitOpError("names a dimension that the kernel does not have");
  return success();
}

LogicalResult ReduceOp::verify() { return verifyKind(*this, getKind(), getTotal().getType()); }

//===--- sched.loop and sched.stage ---===//

ParseResult LoopOp::parse(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  Type index = builder.getIndexType();
  MappingAttr mapping;
  int64_t lanes = 1, unroll = 1, step;
  SmallVector<OpAsmParser::Argument> arguments(1);
  arguments[0].type = index;
  OpAsmParser::UnresolvedOperand lower, upper;
  if (parseKeyword(parser, mapping) ||
      (succeeded(parser.parseOptionalKeyword("lanes")) && parser.parseInteger(lanes)) ||
      (succeeded(parser.parseOptionalKeyword("unroll")) && parser.parseInteger(unroll)) ||
      parser.parseArgument(arguments[0]) || parser.parseEqual() || parser.parseOperand(lower) ||
      parser.parseKeyword("to") || parser.parseOperand(upper) || parser.parseKeyword("step") ||
      parser.parseInteger(step) || parser.resolveOperand(lower, index, state.operands) ||
      parser.resolveOperand(upper, index, state.operands))
    return failure();

  SmallVector<Attribute> kinds;
  auto parseReduction = [&]() -> ParseResult {
    KindAttr kind;
    OpAsmParser::Argument &carried = arguments.emplace_back();
    OpAsmParser::UnresolvedOperand init;
    if (parseKeyword(parser, kind) || parser.parseArgument(carried) || parser.parseEqual() ||
        parser.parseOperand(init) || parser.parseColonType(carried.type))
      return failure();
    kinds.push_back(kind);
    state.addTypes(carried.type);
    return parser.resolveOperand(init, carried.type, state.operands);
  };
  if (succeeded(parser.parseOptionalKeyword("reduce")) &&
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseReduction))
    return failure();

  Properties &properties = state.getOrAddProperties<Properties>();
  properties.mapping = mapping;
  properties.lanes = builder.getI64IntegerAttr(lanes);
  properties.unroll = builder.getI64IntegerAttr(unroll);
  properties.step = builder.getI64IntegerAttr(step);
  properties.kinds = builder.getArrayAttr(kinds);
  return failure(parser.parseRegion(*state.addRegion(), arguments) ||
                 parser.parseOptionalAttrDict(state.attributes));
}

void LoopOp::print(OpAsmPrinter &p) {
  p << " " << stringifyMapping(getMapping());
  if (getLanes() > 1)
    p << " lanes " << getLanes();
  if (getUnroll() > 1)
    p << " unroll " << getUnroll();
  p << " " << getBody()->getArgument(0) << " = " << getLower() << " to " << getUpper() << " step "
    << getStep() << " ";
  if (!getInits().empty()) {
    p << "reduce(";
    llvm::interleaveComma(llvm::seq<size_t>(getInits().size()), p, [&](size_t k) {
      Value init = getInits()[k];
      printKeyword(p, *this, cast<KindAttr>(getKinds()[k]));
      p << " " << getBody()->getArgument(k + 1) << " = " << init << " : " << init.getType();
    });
    p << ") ";
  }
  p.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
  p.printOptionalAttrDict((*this)->getDiscardableAttrDictionary().getValue());
}

LogicalResult LoopOp::verifyRegions() {
  Mapping mapping = getMapping();
  bool vector = mapping == Mapping::Vector, grouped = vector || mapping == Mapping::Unrolled;
  if (!(*this)->getParentOfType<NestOp>())
    return emitOpError("must be inside a sched.nest");
  if (!validLanes(getLanes()) || (!vector && getLanes() > 1))
    return emitOpError() << "lanes are for vector loops: a power of two, at most " << maxLanes;
  if (getUnroll() > (grouped ? maxUnroll : 1))
    return emitOpError() << "unroll is for vector and unrolled loops, and at most " << maxUnroll;
  if (grouped && getStep() != 1)
    return emitOpError("must have step 1 to be unrolled or vectorized");
  for (auto outer = (*this)->getParentOfType<LoopOp>(); outer;
       outer = outer->getParentOfType<LoopOp>()) {
    if (vector && outer.getMapping() == Mapping::Vector)
      return emitOpError("cannot be a vector loop inside a vector loop");
    if (mapping == Mapping::Parallel)
      return emitOpError("must be outermost to be parallel");
  }

  SmallVector<Type> arguments{IndexType::get(getContext())};
  llvm::append_range(arguments, getInits().getTypes());
  if (getKinds().size() != getInits().size() ||
      !llvm::equal(getInits().getTypes(), getTotals().getTypes()) ||
      !llvm::equal(getBody()->getArgumentTypes(), arguments))
    return emitOpError("needs a kind, a body argument and a result for each carried value");
  for (auto [kind, init] : llvm::zip(getKinds().getAsRange<KindAttr>(), getInits()))
    if (failed(verifyKind(*this, kind.getValue(), init.getType())))
      return failure();
  return verifyYield(*this, getTotals().getTypes());
}

LogicalResult JournalOp::verify() {
  if (getNumOperands() != 1 + 3 * getArray().getType().getRank())
    return emitOpError("needs a start, a count and a step for each axis");
  return success();
}

LogicalResult StageOp::verifyRegions() {
  if (!(*this)->getParentOfType<NestOp>())
    return emitOpError("must be inside a sched.nest");
  if (!getBuffer().getType().getLayout().isIdentity())
    return emitOpError("must give a dense buffer");
  if (!llvm::equal(getBody()->getArgumentTypes(), (*this)->getResultTypes()))
    return emitOpError("region must take the buffer as its only argument");
  return verifyYield(*this, {});
}

//===--- Profiles ---===//

LogicalResult CountKernelOp::verify() {
  if (getDimension().has_value() != (getMetric() == KernelMetric::Extent))
    return emitOpError("needs a dimension for the metric 'extent', and for no other");
  if (getLabel().contains('|')) // It separates the parts of a counter's name.
    return emitOpError("has a '|' in its label");
  return success();
}

LogicalResult CountResidualOp::verify() {
  Type type = getType();
  if (!(isa<RankedTensorType, MemRefType>(type) ? getElementTypeOrSelf(type) : type)
           .isIntOrIndexOrFloat())
    return emitOpError() << "counts scalars or ranked arrays, not " << type;
  return success();
}
