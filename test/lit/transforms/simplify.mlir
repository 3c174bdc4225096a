// RUN: loopgrad-opt %s --simplify | FileCheck %s --check-prefixes=CHECK,CAREFUL
// RUN: loopgrad-opt %s --simplify=speculate=1 | FileCheck %s --check-prefixes=CHECK,EAGER

// CHECK-LABEL: @dead_carry_and_invariant
// EAGER: math.exp
// CHECK: scf.for {{.*}} -> (f64) {
// CAREFUL: math.exp
// CHECK-NOT: math.sin
// CHECK: return
func.func @dead_carry_and_invariant(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0:2 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x, %unused = %x) -> (f64, f64) {
    %e = math.exp %x : f64
    %next = arith.addf %sum, %e : f64
    %s = math.sin %unused : f64
    scf.yield %next, %s : f64, f64
  }
  return %0#0 : f64
}

// CHECK-LABEL: @constant_branch_and_read_after_write
// CHECK-NEXT: return %arg1
func.func @constant_branch_and_read_after_write(%a: tensor<4xf64>, %x: f64, %i: index) -> f64 {
  %true = arith.constant true
  %0 = scf.if %true -> tensor<4xf64> {
    %1 = tensor.insert %x into %a[%i] : tensor<4xf64>
    scf.yield %1 : tensor<4xf64>
  } else {
    scf.yield %a : tensor<4xf64>
  }
  %2 = tensor.extract %0[%i] : tensor<4xf64>
  return %2 : f64
}

// CHECK-LABEL: @a_division_stays_behind_its_check
// CHECK: scf.for
// CHECK: cf.assert
// CHECK: arith.divsi
func.func @a_division_stays_behind_its_check(%x: i64, %y: i64, %ok: i1, %n: index) -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> i64 {
    cf.assert %ok, "ZeroDivisionError: division by zero"
    %q = arith.divsi %x, %y : i64
    %next = arith.addi %sum, %q : i64
    scf.yield %next : i64
  }
  return %0 : i64
}

// The first two carried values are always equal. The third starts equal, and so does the fourth, which only
// parts from them in the second iteration.
// CHECK-LABEL: @congruent_carried_values
// CHECK: %[[R:.*]]:3 = scf.for
// CHECK: return %[[R]]#0, %[[R]]#0, %[[R]]#1, %[[R]]#2
func.func @congruent_carried_values(%x: f64, %n: index) -> (f64, f64, f64, f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0:4 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %x, %c = %x, %d = %x)
      -> (f64, f64, f64, f64) {
    %a1 = math.sin %b : f64
    %b1 = math.sin %a : f64
    %c2 = math.cos %c : f64
    %d1 = math.sin %c : f64
    scf.yield %a1, %b1, %c2, %d1 : f64, f64, f64, f64
  }
  return %0#0, %0#1, %0#2, %0#3 : f64, f64, f64, f64
}

// CHECK-LABEL: @reversed_twice
// CHECK-NEXT: %[[M:.*]] = arith.maxsi %arg0, %arg1
// CHECK-NEXT: return %[[M]], %arg1
func.func @reversed_twice(%n: index, %i: index) -> (index, index) {
  %0 = arith.maxsi %n, %i : index
  %1 = arith.maxsi %0, %i : index
  %2 = arith.subi %0, %i : index
  %3 = arith.subi %1, %2 : index
  return %1, %3 : index, index
}
