// RUN: loopgrad-opt %s --expand-taylor -o %t.mlir
// RUN: FileCheck %s --implicit-check-not=diff.taylor < %t.mlir
// RUN: loopgrad run %t.mlir -f second 0.0 | FileCheck %s --check-prefix=SECOND
// RUN: loopgrad run %t.mlir -f seventh 1.0 7 | FileCheck %s --check-prefix=SEVENTH

func.func private @exp(%x: f64) -> f64 {
  %y = math.exp %x : f64
  return %y : f64
}

// A low order is straight-line code. The seed's own derivative is zero, and adds no term.
// CHECK-LABEL: func.func @second(
// CHECK: %[[Y:.*]] = math.exp
// CHECK-NEXT: %[[D1:.*]] = arith.mulf %[[SEED:.*]], %[[Y]]
// CHECK-NEXT: %[[D2:.*]] = arith.mulf %[[SEED]], %[[D1]]
// CHECK-NEXT: return %[[D2]]
// SECOND: = 9.0
func.func @second(%x: f64) -> f64 {
  %seed = arith.constant 3.0 : f64
  %0:3 = diff.taylor @exp(%x) order 2 wrt [0] degrees [1] of [0] seeds(%seed : f64)
      : (f64) -> (f64, f64, f64)
  return %0#2 : f64
}

func.func private @power(%x: f64, %n: index) -> f64 {
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c1 to %n step %c1 iter_args(%p = %x) -> f64 {
    %next = arith.mulf %p, %x : f64
    scf.yield %next : f64
  }
  return %y : f64
}

// A high order passes a stack through the loop. Inside are loops over the orders and the terms.
// CHECK-LABEL: func.func @seventh(
// CHECK: scf.for {{.*}} -> (f64, tensor<7xf64>)
// CHECK: scf.for %[[K:[a-z0-9]*]] = {{.*}} -> (tensor<7xf64>)
// CHECK: scf.for {{.*}} to %[[K]] {{.*}} -> (f64)
// CHECK: tensor.extract {{.*}} : tensor<8x8xf64>
// SEVENTH: = 5040.0
func.func @seventh(%x: f64, %n: index) -> f64 {
  %seed = arith.constant 1.0 : f64
  %0:8 = diff.taylor @power(%x, %n) order 7 wrt [0] degrees [1] of [0] seeds(%seed : f64)
      : (f64, index) -> (f64, f64, f64, f64, f64, f64, f64, f64)
  return %0#7 : f64
}
