// RUN: loopgrad-opt %s --differentiate="func=f keep=root,linear_solve" -o %t.kept.mlir
// RUN: FileCheck %s --check-prefix=KEPT < %t.kept.mlir
// RUN: loopgrad-opt %t.kept.mlir --lower-custom-solvers -o %t.plain.mlir
// RUN: loopgrad run %t.plain.mlir -f f_grad 4.0 | FileCheck %s --check-prefix=FIRST
// RUN: loopgrad-opt %t.kept.mlir --differentiate="func=f_grad" -o %t.second.mlir
// RUN: loopgrad run %t.second.mlir -f f_grad_grad 4.0 | FileCheck %s --check-prefix=SECOND

// KEPT-LABEL: func.func @f_grad(
// KEPT: %[[X:.*]] = diff.root
// KEPT: diff.linear_solve @{{.*}}(%{{.*}}, %[[X]], %arg0) solver {{.*}} size

// FIRST: = 0.25
// SECOND: = -0.03125
func.func private @residual(%x: f64, %a: f64) -> f64 {
  %square = arith.mulf %x, %x : f64
  %gap = arith.subf %square, %a : f64
  return %gap : f64
}

func.func private @divide(%y: f64, %x: f64, %a: f64) -> f64 {
  %slope = arith.addf %x, %x : f64
  %v = arith.divf %y, %slope : f64
  return %v : f64
}

func.func @f(%a: f64) -> f64 {
  %two = arith.constant 2.0 : f64
  %x = diff.root @residual(%two, %a) solver @divide transposed @divide : (f64, f64) -> f64
  return %x : f64
}
