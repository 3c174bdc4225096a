// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --mlir-print-op-generic \
// RUN:   | loopgrad-opt --split-input-file | FileCheck %s

// CHECK-LABEL: @f
// CHECK: diff.recurse @f(%arg0, %arg1) limit 50 : (f64, tensor<?xf32>) -> f64
// CHECK: diff.recurse @f(%0, %arg1) limit 50 {frames = 2 : i64} : (f64, tensor<?xf32>) -> f64
func.func @f(%x: f64, %v: tensor<?xf32>) -> f64 {
  %0 = diff.recurse @f(%x, %v) limit 50 : (f64, tensor<?xf32>) -> f64
  %1 = diff.recurse @f(%0, %v) limit 50 {frames = 2} : (f64, tensor<?xf32>) -> f64
  return %1 : f64
}

// -----

func.func @f(%x: f64) {
  // expected-error @+1 {{@f has the type '(f64) -> ()', but must have '() -> ()'}}
  diff.recurse @f() limit 50 : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{@missing is not a function with a body}}
  diff.recurse @missing() limit 50 : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{'limit' failed to satisfy constraint}}
  diff.recurse @f() limit 0 : () -> ()
  return
}
