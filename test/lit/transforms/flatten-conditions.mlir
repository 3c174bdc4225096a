// RUN: loopgrad-opt %s --flatten-conditions | FileCheck %s

// The division could fail, so its branch stays.
// CHECK: scf.while
// CHECK-NOT: scf.if
// CHECK: arith.select
// CHECK: scf.if
// CHECK: arith.divsi
func.func @both(%x: i64, %limit: i64) {
  %false = arith.constant false
  scf.while : () -> () {
    %first = arith.cmpi slt, %x, %limit : i64
    %second = scf.if %first -> i1 {
      %differs = arith.cmpi ne, %x, %limit : i64
      scf.yield %differs : i1
    } else {
      scf.yield %false : i1
    }
    %third = scf.if %second -> i1 {
      %ratio = arith.divsi %limit, %x : i64
      %small = arith.cmpi slt, %ratio, %x : i64
      scf.yield %small : i1
    } else {
      scf.yield %false : i1
    }
    scf.condition(%third)
  } do {
    scf.yield
  }
  return
}
