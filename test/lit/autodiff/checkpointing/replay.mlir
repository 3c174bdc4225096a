// RUN: loopgrad-opt %s --split-input-file --schedule-replay | FileCheck %s
// RUN: loopgrad-opt %s --split-input-file --differentiate=keep=grad,vjp | FileCheck %s --check-prefix=KEPT

// The first run and the replay call one function. A checkpoint holds the state, and not the
// array of outputs.
// CHECK-LABEL: func @gradient
// CHECK:       %[[B:.*]] = diff.budget {{.*}}memory = 4096{{.*}}parents = array<i64: -1>
// CHECK:       diff.enter %[[B]] loop 0
// CHECK:       diff.save %[[B]], %{{.*}} : f64
// CHECK-NOT:   diff.save
// CHECK:       diff.invoke @[[STEPS:steps.[0-9]+]]
// CHECK:       diff.report %[[B]] loop 0
// CHECK:       diff.rewind %[[B]] loop 0
// CHECK:       diff.restore %[[B]] : f64
// CHECK:       diff.invoke @[[STEPS]]
// CHECK:       diff.pop
// CHECK:       diff.trim
// CHECK:       func private @[[STEPS]]
// CHECK:       diff.push %{{.*}}, %{{.*}} if %
// CHECK:       math.sin
// KEPT-LABEL:  func @gradient
// KEPT-NEXT:   diff.grad @sines
func.func private @sines(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1000xf64>
  %y, %all = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %t = %empty) -> (f64, tensor<1000xf64>) {
    %s = math.sin %a : f64
    %u = tensor.insert %s into %t[%i] : tensor<1000xf64>
    scf.yield %s, %u : f64, tensor<1000xf64>
  }
  %first = tensor.extract %all[%c0] : tensor<1000xf64>
  %sum = arith.addf %y, %first : f64
  return %sum : f64
}
func.func @gradient(%x: f64, %n: index) -> f64 {
  %y, %dx = diff.grad @sines(%x, %n) wrt [0] {memory = 4096} : (f64, index) -> (f64, f64)
  return %dx : f64
}

// -----

// A derivative of a derivative op with a budget is one such op, on the forward derivative.
// CHECK-LABEL:   func @second
// CHECK-COUNT-1: diff.budget
// CHECK-NOT:     diff.budget
// KEPT-LABEL:    func @second
// KEPT-NOT:      diff.grad
// KEPT:          diff.vjp @tangents.{{.*}}memory = 4096
// KEPT-NOT:      diff.grad
// KEPT:          return
func.func private @root(%a: f64) -> f64 {
  %one = arith.constant 1.0 : f64
  %y = scf.while (%x = %a) : (f64) -> f64 {
    %large = arith.cmpf ogt, %x, %one : f64
    scf.condition(%large) %x : f64
  } do {
  ^bb0(%x: f64):
    %smaller = math.log %x : f64
    scf.yield %smaller : f64
  }
  return %y : f64
}
func.func private @first(%x: f64) -> f64 {
  %y, %dx = diff.grad @root(%x) wrt [0] {memory = 4096} : (f64) -> (f64, f64)
  return %dx : f64
}
func.func @second(%x: f64) -> f64 {
  %y, %dx = diff.grad @first(%x) wrt [0] : (f64) -> (f64, f64)
  return %dx : f64
}

// -----

// A checkpoint is called in its place, and again for its transpose.
// CHECK-LABEL: func @recomputes
// CHECK:       diff.invoke @[[F:checkpoint.[0-9]+]](%false
// CHECK:       diff.invoke @[[F]](%true
// CHECK-NOT:   math.exp
// CHECK:       func private @[[F]]
// CHECK:       math.exp
func.func private @inner(%x: f64) -> f64 {
  %e = math.exp %x : f64
  %y = arith.mulf %e, %x : f64
  return %y : f64
}
func.func private @outer(%x: f64) -> f64 {
  %y = diff.checkpoint @inner(%x) : (f64) -> f64
  return %y : f64
}
func.func @recomputes(%x: f64) -> f64 {
  %y, %dx = diff.grad @outer(%x) wrt [0] : (f64) -> (f64, f64)
  return %dx : f64
}
