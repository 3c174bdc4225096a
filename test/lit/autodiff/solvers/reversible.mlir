// RUN: loopgrad-opt %s --differentiate="func=f keep=reversible,undo" -o %t.kept.mlir
// RUN: FileCheck %s --check-prefix=KEPT --implicit-check-not=scf.for < %t.kept.mlir
// RUN: loopgrad-opt %t.kept.mlir --lower-reversible | FileCheck %s --implicit-check-not=diff.
// RUN: loopgrad-opt %t.kept.mlir --differentiate="func=f_grad" -o %t.second.mlir
// RUN: loopgrad run %t.second.mlir -f f_grad_grad 2.0 3 | FileCheck %s --check-prefix=SECOND

// The backward loop carries the state, its cotangent, and the sum for the parameter.
// KEPT-LABEL: func.func @f_grad(
// KEPT: %[[END:.*]] = diff.reversible @times(%arg0, %arg0) inverse @over steps %arg1
// KEPT: :3 = diff.reversible @{{.*}}(%[[END]], {{.*}} expected(%arg0 : f64) {{.*}} sums = array<i64: 2>

// CHECK-LABEL: func.func @f_grad(
// CHECK: scf.for
// CHECK: arith.mulf
// CHECK: scf.for
// CHECK: arith.divf
// CHECK: cf.assert {{.*}} "DriftError:

// Three steps give a**4.
// SECOND: = 48.0
func.func private @times(%x: f64, %a: f64) -> f64 {
  %next = arith.mulf %x, %a : f64
  return %next : f64
}

func.func private @over(%x: f64, %a: f64) -> f64 {
  %last = arith.divf %x, %a : f64
  return %last : f64
}

func.func @f(%a: f64, %n: index) -> f64 {
  %tol = arith.constant 1.0e-6 : f64
  %x = diff.reversible @times(%a, %a) inverse @over steps %n tol %tol : (f64, f64) -> f64
  return %x : f64
}
