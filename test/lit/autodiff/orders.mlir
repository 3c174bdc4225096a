// RUN: loopgrad-opt %s --differentiate="func=f wrt=0" -o %t.first.mlir
// RUN: FileCheck %s --implicit-check-not=diff.grad < %t.first.mlir
// RUN: loopgrad-opt %t.first.mlir --differentiate="func=f_grad wrt=0" -o %t.second.mlir
// RUN: loopgrad run %t.second.mlir -f f_grad 2.0 10.0 | FileCheck %s --check-prefix=FIRST
// RUN: loopgrad run %t.second.mlir -f f_grad_grad 2.0 10.0 | FileCheck %s --check-prefix=SECOND

// Near 2 this is x**4.
// FIRST: = 32.0
// SECOND: = 48.0

// CHECK: func.func @f(
// CHECK: func.func @f_grad(%{{.*}}: f64, %{{.*}}: f64) -> f64
// CHECK: scf.while
// CHECK: diff.push
// CHECK: diff.pop
func.func @f(%x: f64, %limit: f64) -> f64 {
  %0 = scf.while (%p = %x) : (f64) -> f64 {
    %small = arith.cmpf olt, %p, %limit : f64
    scf.condition(%small) %p : f64
  } do {
  ^bb0(%p: f64):
    %next = arith.mulf %p, %x : f64
    scf.yield %next : f64
  }
  return %0 : f64
}
