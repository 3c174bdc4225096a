// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --mlir-print-op-generic \
// RUN:   | loopgrad-opt --split-input-file | FileCheck %s

func.func @f(%x: f64, %v: tensor<?xf32>) -> (f64, tensor<?xf32>) {
  return %x, %v : f64, tensor<?xf32>
}
// CHECK-LABEL: @round_trip
// CHECK: diff.taylor @f(%arg0, %arg1) order 2 wrt [1, 0] degrees [1, 2] of [0] seeds(%arg1, %arg0, %arg0 : tensor<?xf32>, f64, f64) : (f64, tensor<?xf32>) -> (f64, tensor<?xf32>, f64, f64)
func.func @round_trip(%x: f64, %v: tensor<?xf32>) {
  %0:4 = diff.taylor @f(%x, %v) order 2 wrt [1, 0] degrees [1, 2] of [0]
      seeds(%v, %x, %x : tensor<?xf32>, f64, f64)
      : (f64, tensor<?xf32>) -> (f64, tensor<?xf32>, f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{but must have}}
  %0:2 = diff.taylor @f(%x) order 1 wrt [0] degrees [1] of [0] seeds(%x : f64)
      : (f64) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{minimum value is 1}}
  %0 = diff.taylor @f(%x, %n) order 0 wrt [] degrees [] of [0]
      : (f64, index) -> f64
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{needs a degree from 1 to 1 for each argument in wrt}}
  %0:2 = diff.taylor @f(%x, %n) order 1 wrt [0] degrees [2] of [0] seeds(%x, %x : f64, f64)
      : (f64, index) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{must name distinct floating-point arguments, but names 1}}
  %0:2 = diff.taylor @f(%x, %n) order 1 wrt [1] degrees [1] of [0] seeds(%n : index)
      : (f64, index) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{expects seeds of types}}
  %0:3 = diff.taylor @f(%x, %n) order 2 wrt [0] degrees [2] of [0] seeds(%x : f64)
      : (f64, index) -> (f64, f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{expects results of types}}
  %0:2 = diff.taylor @f(%x, %n) order 2 wrt [0] degrees [1] of [0] seeds(%x : f64)
      : (f64, index) -> (f64, f64)
  return
}
