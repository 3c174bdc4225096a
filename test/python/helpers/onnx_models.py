"""Small ONNX models."""

import numpy as np
import onnx
from onnx import numpy_helper


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> model {graph}')


def layers(dtype=np.float32):
    kind = "float" if dtype == np.float32 else "double"
    model = parsed(f"""({kind}[N,3,8,8] x) => ({kind}[N,70] y) {{
      a = Conv<pads = [1, 1, 1, 1]>(x, filters)
      b = Gelu(a)
      c = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(b)
      batch = Shape<end = 1>(c)
      rest = Constant<value_ints = [-1]>()
      shape = Concat<axis = 0>(batch, rest)
      d = Reshape(c, shape)
      e = Gemm<transB = 1>(d, matrix)
      y = Softmax(e)
    }}""")
    rng = np.random.default_rng(0)
    for name, shape in (("filters", (20, 3, 3, 3)), ("matrix", (70, 320))):
        weight = (rng.standard_normal(shape) / 8).astype(dtype)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model
