// RUN: loopgrad-opt %s --choose-lanes=target=avx512 | FileCheck %s

// A recurrence gets four registers of lanes. With a run-time trip count, short calls stay scalar.
// CHECK-LABEL: @halvings
// CHECK: loop.lanes = 32 : i64, loop.least_trips
func.func @halvings(%x: memref<?xf64>, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %half = arith.constant 0.5 : f64
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %half) -> f64 {
    %start = memref.load %x[%i] : memref<?xf64>
    %end = scf.while (%y = %start) : (f64) -> f64 {
      %next = arith.mulf %y, %half : f64
      %more = arith.cmpf ogt, %next, %half : f64
      scf.condition(%more) %next : f64
    } do {
    ^bb0(%y: f64):
      scf.yield %y : f64
    }
    %new = arith.addf %sum, %end : f64
    scf.yield %new : f64
  } {loop.independent = ["add"]}
  return %total : f64
}

// In a triangle, the inner loop's lanes all have work.
// CHECK-LABEL: @triangle
// CHECK: loop.lanes = 8
// CHECK: } {loop.independent = ["add"]}
func.func @triangle(%x: memref<1000xf64>) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000 : index
  %zero = arith.constant 0.0 : f64
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%outer = %zero) -> f64 {
    %a = memref.load %x[%i] : memref<1000xf64>
    %row = scf.for %j = %c0 to %i step %c1 iter_args(%sum = %outer) -> f64 {
      %b = memref.load %x[%j] : memref<1000xf64>
      %gap = arith.subf %a, %b : f64
      %term = math.exp %gap : f64
      %new = arith.addf %sum, %term : f64
      scf.yield %new : f64
    } {loop.independent = ["add"]}
    scf.yield %row : f64
  } {loop.independent = ["add"]}
  return %total : f64
}

// Nothing but a scatter.
// CHECK-LABEL: @counts
// CHECK-NOT: loop.lanes
func.func @counts(%places: memref<9000xindex>, %bins: memref<5000xf64>, %one: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 9000 : index
  %same = scf.for %i = %c0 to %n step %c1 iter_args(%all = %bins) -> memref<5000xf64> {
    %k = memref.load %places[%i] : memref<9000xindex>
    %old = memref.load %bins[%k] : memref<5000xf64>
    %new = arith.addf %old, %one : f64
    memref.store %new, %bins[%k] : memref<5000xf64>
    scf.yield %all : memref<5000xf64>
  } {loop.independent = ["add"]}
  return
}

// The lanes that go on after a break have all counted, so the next count is not the branch's.
// CHECK-LABEL: @search
// CHECK: scf.while (%[[K:.*]] = %c0)
// CHECK: scf.if
// CHECK: else
// CHECK: arith.addi
// CHECK: %[[NEXT:.*]] = arith.addi %[[K]], %c1
// CHECK: scf.condition({{.*}}) %{{.*}}, %[[NEXT]]
// CHECK: ^bb0(%{{.*}}: index, %[[AGAIN:.*]]: index):
// CHECK-NEXT: scf.yield %[[AGAIN]]
func.func @search(%x: memref<64x64xi1>, %out: memref<64xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 64 : index
  %true = arith.constant true
  %false = arith.constant false
  %same = scf.for %i = %c0 to %n step %c1 iter_args(%all = %out) -> memref<64xindex> {
    %found = scf.while (%k = %c0) : (index) -> index {
      %hit = memref.load %x[%i, %k] : memref<64x64xi1>
      %more, %next = scf.if %hit -> (i1, index) {
        scf.yield %false, %k : i1, index
      } else {
        %after = arith.addi %k, %c1 : index
        scf.yield %true, %after : i1, index
      }
      scf.condition(%more) %next : index
    } do {
    ^bb0(%k: index):
      scf.yield %k : index
    }
    memref.store %found, %out[%i] : memref<64xindex>
    scf.yield %all : memref<64xindex>
  } {loop.independent = ["disjoint"]}
  return
}
