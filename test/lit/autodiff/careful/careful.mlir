// RUN: loopgrad-opt %s --detect-nan-derivatives | FileCheck %s --check-prefix=DETECT
// RUN: loopgrad-opt %s --careful-derivatives --differentiate | FileCheck %s --check-prefix=CAREFUL

func.func private @root(%x: f64) -> f64 {
  %y = math.sqrt %x : f64
  return %y : f64
}

// The derivative is checked, and the value is not.
// DETECT-LABEL: func.func @slope
// DETECT: %[[BOTH:.*]]:2 = diff.grad
// DETECT-NEXT: %[[OK:.*]] = arith.cmpf oeq, %[[BOTH]]#1, %[[BOTH]]#1
// DETECT-NEXT: cf.assert %[[OK]], "NanDerivative
// CAREFUL-LABEL: func.func @slope
// CAREFUL: math.sqrt
// CAREFUL: diff.stop_gradient
// CAREFUL-NOT: cf.assert
func.func @slope(%x: f64) -> (f64, f64) {
  %both:2 = diff.grad @root(%x) wrt [0] : (f64) -> (f64, f64)
  return %both#0, %both#1 : f64, f64
}

// A NaN that is sure to flow on is checked once, after the loop.
// DETECT-LABEL: func.func @descend
// DETECT: %[[LAST:.*]] = scf.for
// DETECT-NOT: cf.assert
// DETECT: scf.yield
// DETECT: arith.cmpf oeq, %[[LAST]], %[[LAST]]
// DETECT-NEXT: cf.assert
func.func @descend(%start: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%x = %start) -> f64 {
    %both:2 = diff.grad @root(%x) wrt [0] : (f64) -> (f64, f64)
    %next = arith.subf %x, %both#1 : f64
    scf.yield %next : f64
  }
  return %last : f64
}
