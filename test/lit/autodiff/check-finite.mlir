// RUN: loopgrad-opt %s --check-finite | FileCheck %s --check-prefix=MARKED
// RUN: loopgrad-opt %s --check-finite --differentiate=func=f | FileCheck %s --implicit-check-not=diff.iteration

// MARKED:      module attributes {diff.check_finite}
// MARKED:      scf.for %[[I:[a-z0-9]+]] = %
// MARKED-NEXT: diff.iteration %[[I]]
// MARKED:      diff.require %{{.*}}, "NonFiniteError: NaN at derivative order 0, forward pass"[]

// CHECK-LABEL: func @f_grad
// CHECK:       scf.for %[[I:[a-z0-9]+]] = %
// CHECK:       diff.require {{.*}}order 0, forward pass, in iteration {} of the loop at line [[#@LINE+5]]"[%[[I]]]
// CHECK:       diff.require {{.*}}order 1, backward pass, in iteration {} of the loop at line [[#@LINE+4]]"[%
func.func @f(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> f64 {
    %root = math.sqrt %a : f64
    scf.yield %root : f64
  }
  return %y : f64
}
