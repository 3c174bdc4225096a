"""Replacing `dense_resource` constants, in which exporters keep weights, by dense ones."""

from __future__ import annotations

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import _compiler, generic, headroom, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR, structured_functions
from loopgrad.ir.types import info, is_tensor
from loopgrad.ops import creation


def _is_resource(constant: ir.Operation) -> bool:
    """The bindings give no class to a resource's attribute, so this goes by how it prints."""
    value = constant.attributes["value"]
    return not isinstance(value, ir.DenseElementsAttr) and str(value).startswith("dense_resource<")


def _data_of(op: ir.Operation) -> bytes:
    size, attribute = info(op.result).bytes(), op.attributes["value"]
    data = _compiler.resource_data(attribute)
    if data is None and str(attribute).startswith("dense_resource<__elided__"):
        raise InvalidIR(
            op,
            "this constant's data was elided when the module was printed",
            "write the module again without a limit on the size of constants, or as bytecode",
        )
    if data is None:
        raise InvalidIR(
            op,
            "the module has no data for this resource",
            "keep the section {-# dialect_resources ... #-} at the end of the file, with this name",
        )
    if len(data) != size:
        problem = f"this resource has {len(data)} bytes, but {op.result.type} takes {size}"
        raise InvalidIR(op, problem)
    headroom.require_for_constant(size)
    return data


def _dense(b: Builder, op: ir.Operation) -> ir.Value:
    described, data = info(op.result), _data_of(op)
    element, shape = described.element, [n or 0 for n in described.shape]
    if element == BOOL:  # A resource has a byte for each.
        array = np.frombuffer(data, np.uint8) != 0
    else:
        array = np.frombuffer(data, element.numpy)
    if not array.size:
        return tensor.empty(b, shape, element)
    if not shape:
        return generic.fill(b, b.constant(array.item(), element), [])
    if element == INDEX:
        value = ir.DenseElementsAttr.get(array, type=op.result.type)
        return b.value("arith.constant", [], op.result.type, {"value": value})
    return creation.constant(b, array.reshape(shape))


def inline_resources(module: ir.Operation) -> None:
    """The module's text then holds all its data, as the compile cache's keys require."""
    for function in structured_functions(module):
        constants = walk.find(walk.body(function), "arith.constant")
        with Builder(walk.body(function), function.location) as b:
            for op in constants:
                if is_tensor(op.result) and _is_resource(op):
                    with b.before(op):
                        b.replace(op, [_dense(b, op)])
