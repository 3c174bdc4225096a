// RUN: loopgrad-opt %s --canonicalize-loops | FileCheck %s

// CHECK-LABEL: @a_while_that_counts
// CHECK-NOT: scf.if
// CHECK: scf.for %[[I:[a-z0-9]+]] =
// CHECK-NOT: cf.assert
// CHECK: tensor.insert %{{.*}}[%[[I]]]
func.func @a_while_that_counts(%x: tensor<?xf64>, %n: index, %y: f64) -> tensor<?xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %false = arith.constant false
  %runs = arith.cmpi slt, %c0, %n : index
  %r = scf.if %runs -> tensor<?xf64> {
    %w:2 = scf.while (%i = %c0, %out = %x) : (index, tensor<?xf64>) -> (index, tensor<?xf64>) {
      %next = tensor.insert %y into %out[%i] : tensor<?xf64>
      %later = arith.addi %i, %c1 : index
      %fell = arith.cmpi slt, %later, %i : index
      %fits = arith.cmpi eq, %fell, %false : i1
      cf.assert %fits, "OverflowError: a Python integer does not fit in 64 bits"
      %again = arith.cmpi slt, %later, %n : index
      scf.condition(%again) %later, %next : index, tensor<?xf64>
    } do {
    ^bb0(%i: index, %out: tensor<?xf64>):
      scf.yield %i, %out : index, tensor<?xf64>
    }
    scf.yield %w#1 : tensor<?xf64>
  } else {
    scf.yield %x : tensor<?xf64>
  }
  return %r : tensor<?xf64>
}

// CHECK-LABEL: @a_sum_is_checked_once
// CHECK: scf.for
// CHECK-NOT: cf.assert
// CHECK: arith.addf
// CHECK: scf.yield
// CHECK: cf.assert {{.*}} "OverflowError
func.func @a_sum_is_checked_once(%n: index, %first: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %false = arith.constant false
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %first) -> index {
    %more = arith.addi %sum, %i : index
    %fell = arith.cmpi slt, %more, %sum : index
    %fits = arith.cmpi eq, %fell, %false : i1
    cf.assert %fits, "OverflowError: a Python integer does not fit in 64 bits"
    scf.yield %more : index
  }
  return %r : index
}
