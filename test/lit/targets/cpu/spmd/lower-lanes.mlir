// RUN: loopgrad-opt %s --lower-to-cpu=target=avx2 | FileCheck %s

// A consecutive load is masked, and one that the lanes share is scalar. A branch with a load in
// it is skipped if no lane takes it. The lanes' sums and their errors are joined after the loop.
// CHECK-LABEL: func.func @masked
// CHECK: scf.for {{.*}} step %c4 iter_args({{.*}}) -> (vector<4xf64>, vector<4xf64>)
// CHECK: llvm.intr.masked.load {{.*}} -> vector<4xf64>
// CHECK: %[[ANY:.*]] = "llvm.intr.vector.reduce.or"
// CHECK: scf.if %[[ANY]] -> (vector<4xf64>)
// CHECK: llvm.load {{.*}} -> f64
// CHECK: vector.shuffle {{.*}} [2, 3]
// CHECK: vector.extract
func.func @masked(%x: memref<?xf64>, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f64 {
    %a = memref.load %x[%i] : memref<?xf64>
    %positive = arith.cmpf ogt, %a, %zero : f64
    %new = scf.if %positive -> f64 {
      %first = memref.load %x[%c0] : memref<?xf64>
      %more = arith.addf %sum, %first : f64
      scf.yield %more : f64
    } else {
      scf.yield %sum : f64
    }
    scf.yield %new : f64
  } {loop.independent = ["add"], loop.lanes = 4}
  return %total : f64
}

// A row that an inner loop reads along is transposed, and not gathered.
// CHECK-LABEL: func.func @rows
// CHECK-NOT: masked.gather
// CHECK: call @loopgrad.lanes.tile.f64.x4
// CHECK-NOT: masked.gather
// CHECK: llvm.intr.masked.store
func.func @rows(%z: memref<50x100xf64>, %out: memref<50xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c50 = arith.constant 50 : index
  %c100 = arith.constant 100 : index
  %one = arith.constant 1.0 : f64
  %same = scf.for %i = %c0 to %c50 step %c1 iter_args(%all = %out) -> memref<50xf64> {
    %last = scf.for %t = %c0 to %c100 step %c1 iter_args(%s = %one) -> f64 {
      %factor = memref.load %z[%i, %t] : memref<50x100xf64>
      %next = arith.mulf %s, %factor : f64
      scf.yield %next : f64
    }
    memref.store %last, %out[%i] : memref<50xf64>
    scf.yield %all : memref<50xf64>
  } {loop.independent = ["disjoint"], loop.lanes = 4}
  return
}
