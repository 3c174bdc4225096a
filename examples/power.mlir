// x to the power n, in upstream MLIR. docs/commands.md differentiates it and runs it.
func.func @power(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f64
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%product = %one) -> f64 {
    %next = arith.mulf %product, %x : f64
    scf.yield %next : f64
  }
  return %result : f64
}
