// RUN: loopgrad-opt %s --lower-custom-rules | FileCheck %s --implicit-check-not=diff.
// RUN: loopgrad-opt %s --differentiate="func=by_jvp keep=custom_jvp" -o %t.first.mlir
// RUN: FileCheck %s --check-prefix=KEPT < %t.first.mlir
// RUN: loopgrad-opt %t.first.mlir --differentiate="func=by_jvp_grad" -o %t.second.mlir
// RUN: loopgrad run %t.second.mlir -f by_jvp_grad_grad 0.0 | FileCheck %s --check-prefix=SECOND

// Both rules give three times the true derivative. The first uses its own op, and so is used again.
// KEPT-LABEL: func.func @by_jvp_grad(
// KEPT: diff.custom_jvp
// SECOND: = 9.0

func.func private @exp(%x: f64) -> f64 {
  %y = math.exp %x : f64
  return %y : f64
}
func.func private @jvp(%t: f64, %x: f64) -> (f64, f64) {
  %y = diff.custom_jvp @exp(%x) wrt [0] rule @jvp : (f64) -> f64
  %three = arith.constant 3.0 : f64
  %slope = arith.mulf %y, %three : f64
  %dy = arith.mulf %t, %slope : f64
  return %y, %dy : f64, f64
}
func.func private @fwd(%x: f64) -> (f64, f64) {
  %y = math.exp %x : f64
  return %y, %y : f64, f64
}
func.func private @bwd(%g: f64, %y: f64) -> f64 {
  %three = arith.constant 3.0 : f64
  %slope = arith.mulf %y, %three : f64
  %dx = arith.mulf %g, %slope : f64
  return %dx : f64
}

// CHECK-LABEL: func.func @by_jvp(
// CHECK-NEXT: math.exp
// CHECK-NEXT: return
func.func @by_jvp(%x: f64) -> f64 {
  %y = diff.custom_jvp @exp(%x) wrt [0] rule @jvp : (f64) -> f64
  return %y : f64
}

func.func private @by_vjp(%x: f64) -> f64 {
  %y = diff.custom_vjp @exp(%x) wrt [0] rule @fwd, @bwd : (f64) -> f64
  return %y : f64
}

// CHECK-LABEL: func.func @gradients(
// CHECK-DAG: %[[THREE:.*]] = arith.constant 3.0
// CHECK-DAG: %[[Y:.*]] = math.exp %arg0
// CHECK: %[[SLOPE:.*]] = arith.mulf %[[Y]], %[[THREE]]
// CHECK: %[[DX:.*]] = arith.mulf %arg1, %[[SLOPE]]
// CHECK: return %[[DX]], %[[DX]]
func.func @gradients(%x: f64, %g: f64) -> (f64, f64) {
  %0:2 = diff.vjp @by_jvp(%x) wrt [0] of [0] seeds(%g : f64) : (f64) -> (f64, f64)
  %1:2 = diff.vjp @by_vjp(%x) wrt [0] of [0] seeds(%g : f64) : (f64) -> (f64, f64)
  return %0#1, %1#1 : f64, f64
}
