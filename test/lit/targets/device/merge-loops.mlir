// RUN: loopgrad-opt %s --merge-loops=atomics=1 | FileCheck %s

// CHECK-LABEL: func.func @histogram
// CHECK-NOT: scf.for
// CHECK: sched.kernel [4096]
// CHECK: memref.atomic_rmw addf
func.func @histogram(%bins: memref<16xf32>, %places: memref<4096xindex>, %weights: memref<4096xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 4096 : index
  scf.for %i = %c0 to %n step %c1 {
    %k = memref.load %places[%i] : memref<4096xindex>
    %w = memref.load %weights[%i] : memref<4096xf32>
    %old = memref.load %bins[%k] : memref<16xf32>
    %new = arith.addf %old, %w : f32
    memref.store %new, %bins[%k] : memref<16xf32>
  }
  return
}

// Here a term is read from the array that is written, so the order matters.
// CHECK-LABEL: func.func @running
// CHECK: scf.for
// CHECK-NOT: atomic
func.func @running(%x: memref<4097xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 4096 : index
  scf.for %i = %c0 to %n step %c1 {
    %k = arith.addi %i, %c1 : index
    %w = memref.load %x[%i] : memref<4097xf32>
    %old = memref.load %x[%k] : memref<4097xf32>
    %new = arith.addf %old, %w : f32
    memref.store %new, %x[%k] : memref<4097xf32>
  }
  return
}

// CHECK-LABEL: func.func @gather
// CHECK-NOT: scf.for
// CHECK: sched.kernel [4096] reductions 0 ins(%arg1 {{.*}} outs(%arg2
// CHECK: memref.load %arg0
func.func @gather(%table: memref<16xf32>, %places: memref<4096xindex>, %found: memref<4096xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 4096 : index
  scf.for %i = %c0 to %n step %c1 {
    %k = memref.load %places[%i] : memref<4096xindex>
    %x = memref.load %table[%k] : memref<16xf32>
    memref.store %x, %found[%i] : memref<4096xf32>
  }
  return
}
