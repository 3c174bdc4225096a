// x / 4 + x / 10
func.func @scale(%x: f64) -> f64 {
  %four = arith.constant 4.0 : f64
  %ten = arith.constant 10.0 : f64
  %0 = arith.divf %x, %four : f64
  %1 = arith.divf %x, %ten : f64
  %2 = arith.addf %0, %1 : f64
  return %2 : f64
}
