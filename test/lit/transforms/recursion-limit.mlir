// RUN: loopgrad-opt %s --normalize | FileCheck %s -DLIMIT=1000
// RUN: loopgrad-opt %s --normalize=recursion_limit=7 | FileCheck %s -DLIMIT=7

// CHECK: diff.recurse {{.*}}limit{{[ =]*}}[[LIMIT]]
func.func @f(%x: f64, %again: i1) -> f64 {
  %y = scf.if %again -> f64 {
    %0 = func.call @f(%x, %again) : (f64, i1) -> f64
    scf.yield %0 : f64
  } else {
    scf.yield %x : f64
  }
  return %y : f64
}
