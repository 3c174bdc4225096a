// RUN: loopgrad-opt %s --mlir-print-op-generic | loopgrad-opt | loopgrad-opt | FileCheck %s

func.func private @f(%x: f64, %y: f64, %n: index) -> (f64, index) {
  return %x, %n : f64, index
}
func.func private @jvp(%t: f64, %x: f64, %y: f64, %n: index) -> (f64, index, f64) {
  return %x, %n, %t : f64, index, f64
}
func.func private @fwd(%x: f64, %y: f64, %n: index) -> (f64, index, f64) {
  return %x, %n, %y : f64, index, f64
}
func.func private @bwd(%g: f64, %y: f64) -> f64 {
  return %g : f64
}

// CHECK-LABEL: @rules
// CHECK: diff.custom_jvp @f(%arg0, %arg0, %arg1) wrt [0] rule @jvp : (f64, f64, index) -> (f64, index)
// CHECK: diff.custom_jvp @f(%arg0, %arg0, %arg1) wrt [0, 1] {refusal = "not yet"} :
// CHECK: diff.custom_vjp @f(%arg0, %arg0, %arg1) wrt [1] rule @fwd, @bwd {tangents = #diff.tangents<callee>, zero = array<i64: 0>} :
// CHECK: diff.linear @bwd(%arg0, %arg0) wrt [0] : (f64, f64) -> f64
func.func @rules(%x: f64, %n: index) {
  %0:2 = diff.custom_jvp @f(%x, %x, %n) wrt [0] rule @jvp : (f64, f64, index) -> (f64, index)
  %1:2 = diff.custom_jvp @f(%x, %x, %n) wrt [0, 1] {refusal = "not yet"}
      : (f64, f64, index) -> (f64, index)
  %2:2 = diff.custom_vjp @f(%x, %x, %n) wrt [1] rule @fwd, @bwd
      {zero = array<i64: 0>, tangents = #diff.tangents<callee>} : (f64, f64, index) -> (f64, index)
  %3 = diff.linear @bwd(%x, %x) wrt [0] : (f64, f64) -> f64
  return
}
