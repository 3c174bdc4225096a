// RUN: loopgrad-opt %s --differentiate="func=f keep=fixed_point" -o %t.kept.mlir
// RUN: FileCheck %s --check-prefix=KEPT --implicit-check-not=scf.while < %t.kept.mlir
// RUN: loopgrad-opt %t.kept.mlir --lower-fixed-points | FileCheck %s --implicit-check-not=diff.
// RUN: loopgrad-opt %t.kept.mlir --differentiate="func=f_grad" -o %t.second.mlir
// RUN: loopgrad run %t.second.mlir -f f_grad_grad 0.0 | FileCheck %s --check-prefix=SECOND

// KEPT-LABEL: func.func @f_grad(
// KEPT: %[[X:.*]] = diff.fixed_point
// KEPT: diff.fixed_point @{{.*}}(%{{.*}}, %[[X]], %arg0, %{{.*}} {solve = #diff.solve<adjoint>}

// The cosine of the adjoint solve is outside its loop.
// CHECK-LABEL: func.func @f_grad(
// CHECK: scf.while
// CHECK: math.sin
// CHECK: cf.assert {{.*}} "ConvergenceError: the forward solve
// CHECK: scf.condition
// CHECK: math.cos
// CHECK: scf.while
// CHECK-NOT: math.cos
// CHECK: cf.assert {{.*}} "ConvergenceError: the adjoint solve
// CHECK: scf.condition

// Near 0 the solution of x = a * (1 + sin x) is a + a**2.
// SECOND: = 2.0
func.func private @step(%x: f64, %a: f64) -> f64 {
  %sin = math.sin %x : f64
  %scaled = arith.mulf %a, %sin : f64
  %next = arith.addf %a, %scaled : f64
  return %next : f64
}

func.func @f(%a: f64) -> f64 {
  %tol = arith.constant 1.0e-12 : f64
  %limit = arith.constant 100 : index
  %x = diff.fixed_point @step(%a, %a) tol %tol max_steps %limit : (f64, f64) -> f64
  return %x : f64
}
