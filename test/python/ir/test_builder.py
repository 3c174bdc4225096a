"""What a builder remembers of values stays true when their ops are replaced."""

from mlir import ir

from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import compiling

MODULE = """
func.func @f(%c: i1, %x: f64, %n: index) -> tensor<?xf64> {
  %y, %m = scf.if %c -> (f64, index) {
    scf.yield %x, %n : f64, index
  } else {
    scf.yield %x, %n : f64, index
  }
  %blank = tensor.empty(%m) : tensor<?xf64>
  %filled = linalg.generic {
    indexing_maps = [affine_map<(d0) -> ()>, affine_map<(d0) -> (d0)>],
    iterator_types = ["parallel"]
  } ins(%y : f64) outs(%blank : tensor<?xf64>) {
  ^bb0(%in: f64, %out: f64):
    linalg.yield %in : f64
  } -> tensor<?xf64>
  return %filled : tensor<?xf64>
}
"""


def test_a_fill_and_an_extent_follow_a_branch_that_gets_more_results():
    with compiling():
        module = ir.Module.parse(MODULE)
        function = walk.functions(module.operation)["f"]
        entry = walk.body(function)
        branch, _, generic, _ = walk.ops(entry)
        filled, more = generic.result, [entry.arguments[1]]
        with Builder(entry, function.location) as b:
            for _ in range(3):
                assert [tensor.filler(b, filled), *tensor.extents(b, filled)] == walk.results(
                    branch
                )[:2]
                branch, _ = control.extend(b, branch, [], [more, more])
