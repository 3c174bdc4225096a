"""Running IR that a test builds itself, with no frontend in between."""

import numpy as np
from mlir import ir

import loopgrad as lg
from loopgrad.dtypes import INDEX, from_numpy
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.context import compiling
from loopgrad.ir.types import scalar_type, tensor_type


def _type_of(argument, dynamic):
    if type(argument) is int:
        return scalar_type(INDEX)
    element = from_numpy(np.asarray(argument).dtype)
    shape = tuple(None if dynamic else n for n in np.shape(argument))
    return tensor_type(shape, element) if shape else scalar_type(element)


def text_of(build, *args, dynamic=False):
    """The function that returns `build(b, *values)`. An int argument is an `index`."""
    with compiling():
        module = ir.Module.create()
        function = add_function(module.operation, "built", [_type_of(x, dynamic) for x in args])
        with Builder(walk.body(function)) as b:
            results = build(b, *walk.arguments(walk.body(function)))
            finish_function(b, function, results if isinstance(results, list) else [results])
        module.operation.verify()
        return str(module)


def compiled(build, *args, dynamic=False):
    """With `dynamic`, it takes arrays of any extents."""
    return lg.from_mlir(text_of(build, *args, dynamic=dynamic), "built")
