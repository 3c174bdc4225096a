#include "Dialect/Diff.h"

using namespace mlir;
using namespace loopgrad::diff;

LogicalResult FftOp::verify() {
  TypeRange signal = getOperandTypes(), spectrum = getResultTypes();
  if (spectrum.size() == 1)
    std::swap(signal, spectrum);
  if (signal.empty() || signal.size() > 2 || spectrum.size() != 2)
    return emitOpError() << "must have two inputs and two results, or one fewer of either";
  auto type = cast<RankedTensorType>(signal.front());
  bool takesAnyLength = (*this)->hasAttr("diff.any_length");
  SmallVector<int64_t> shape(type.getShape());
  if (getAxis() >= shape.size() || (!takesAnyLength && shape[getAxis()] < 1))
    return emitOpError() << "must have an axis whose length is static and positive";
  if (signal.size() == 1 && !takesAnyLength)
    shape[getAxis()] = shape[getAxis()] / 2 + 1;
  Type expected = type.clone(shape);
  if (signal.back() != type || spectrum.front() != expected || spectrum.back() != expected)
    return emitOpError() << "must relate parts of type " << type << " to parts of type "
                         << expected;
  return success();
}
