// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --cse | FileCheck %s

// CHECK-LABEL: @equal_pure_calls_are_merged
// CHECK-NEXT: diff.foreign "m:f"(%arg0) outs(%arg1) {config = "[1]"} : (f64, tensor<?xf32>) -> (tensor<?xf32>, i32)
// CHECK-NEXT: return
func.func @equal_pure_calls_are_merged(%x: f64, %a: tensor<?xf32>) -> (i32, i32) {
  %b, %i = diff.foreign "m:f"(%x) outs(%a) {config = "[1]"} : (f64, tensor<?xf32>) -> (tensor<?xf32>, i32)
  %c, %j = diff.foreign "m:f"(%x) outs(%a) {config = "[1]"} : (f64, tensor<?xf32>) -> (tensor<?xf32>, i32)
  %unused = diff.foreign "m:g"() : () -> f64
  return %i, %j : i32, i32
}

// CHECK-LABEL: @calls_with_effects_stay
// CHECK-COUNT-4: diff.foreign
func.func @calls_with_effects_stay(%x: f64, %a: memref<4xf64>) {
  diff.foreign "m:f"(%x) {effect = #diff.effect<output>} : (f64) -> ()
  diff.foreign "m:f"(%x) {effect = #diff.effect<output>} : (f64) -> ()
  %unused = diff.foreign "m:g"() {effect = #diff.effect<state>} : () -> f64
  diff.foreign "m:h"() outs(%a) : (memref<4xf64>) -> ()
  return
}

// -----

func.func @f(%a: tensor<4xf64>) {
  // expected-error @+1 {{needs a result for each tensor in its outs}}
  %b = diff.foreign "m:f"() outs(%a) : (tensor<4xf64>) -> tensor<5xf64>
  return
}

// -----

func.func @f(%a: tensor<4xf64>) {
  // expected-error @+1 {{gives an array that is not one of its outs}}
  %b = diff.foreign "m:f"(%a) : (tensor<4xf64>) -> tensor<4xf64>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{cannot give anything}}
  %x = diff.foreign "m:f"() {effect = #diff.effect<output>} : () -> f64
  return
}
