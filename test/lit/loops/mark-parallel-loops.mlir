// RUN: loopgrad-opt %s --mark-parallel-loops | FileCheck %s

// CHECK-LABEL: @own_element_and_a_sum
// CHECK: loop.independent = ["disjoint", "add"]
func.func @own_element_and_a_sum(%x: tensor<?xf64>, %n: index, %s: f64) -> (tensor<?xf64>, f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%out = %x, %sum = %s) -> (tensor<?xf64>, f64) {
    %old = tensor.extract %out[%i] : tensor<?xf64>
    %new = math.exp %old : f64
    %next = tensor.insert %new into %out[%i] : tensor<?xf64>
    %more = arith.subf %sum, %new : f64
    scf.yield %next, %more : tensor<?xf64>, f64
  }
  return %r#0, %r#1 : tensor<?xf64>, f64
}

// With a step of two, the element before is one that no iteration writes.
// CHECK-LABEL: @the_element_before
// CHECK: step %c1
// CHECK-NOT: loop.independent
// CHECK: step %c2
// CHECK: loop.independent = ["disjoint"]
func.func @the_element_before(%x: tensor<?xf64>, %n: index) -> tensor<?xf64> {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %all = scf.for %i = %c1 to %n step %c1 iter_args(%out = %x) -> tensor<?xf64> {
    %before = arith.subi %i, %c1 : index
    %old = tensor.extract %out[%before] : tensor<?xf64>
    %next = tensor.insert %old into %out[%i] : tensor<?xf64>
    scf.yield %next : tensor<?xf64>
  }
  %odd = scf.for %i = %c1 to %n step %c2 iter_args(%out = %all) -> tensor<?xf64> {
    %before = arith.subi %i, %c1 : index
    %old = tensor.extract %out[%before] : tensor<?xf64>
    %next = tensor.insert %old into %out[%i] : tensor<?xf64>
    scf.yield %next : tensor<?xf64>
  }
  return %odd : tensor<?xf64>
}

// CHECK-LABEL: @a_counter_gets_its_closed_form
// CHECK: scf.for %[[I:[a-z0-9]+]] = {{.*}} -> (tensor<?xf64>) {
// CHECK: arith.muli %[[I]], %c3
// CHECK: loop.independent = ["disjoint"]
func.func @a_counter_gets_its_closed_form(%x: tensor<?xf64>, %n: index, %first: index, %y: f64) -> tensor<?xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%out = %x, %k = %first) -> (tensor<?xf64>, index) {
    %next = tensor.insert %y into %out[%k] : tensor<?xf64>
    %later = arith.addi %k, %c3 : index
    scf.yield %next, %later : tensor<?xf64>, index
  }
  return %r#0 : tensor<?xf64>
}

// CHECK-LABEL: @the_first_least_element
// CHECK: %[[BETTER:.*]] = arith.cmpf olt
// CHECK-COUNT-3: arith.select %[[BETTER]]
// CHECK: loop.independent = ["argmin", "with 0", "order 0"]
func.func @the_first_least_element(%x: tensor<?xf64>, %n: index, %start: f64) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%best = %start, %where = %n) -> (f64, index) {
    %y = tensor.extract %x[%i] : tensor<?xf64>
    %better = arith.cmpf olt, %y, %best : f64
    %least = arith.select %better, %y, %best : f64
    %place = arith.select %better, %i, %where : index
    scf.yield %least, %place : f64, index
  }
  return %r#1 : index
}

// CHECK-LABEL: @a_tape_from_outside
// CHECK-NOT: loop.independent
func.func @a_tape_from_outside(%n: index, %y: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %new = diff.tape : !diff.tape<f64>
  %full = scf.for %i = %c0 to %n step %c1 iter_args(%tape = %new) -> !diff.tape<f64> {
    %pushed = diff.push %tape, %y : !diff.tape<f64>, f64
    scf.yield %pushed : !diff.tape<f64>
  }
  %rest, %top = diff.pop %full : !diff.tape<f64>
  return %top : f64
}
