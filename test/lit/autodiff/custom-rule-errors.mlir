// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --lower-custom-rules | FileCheck %s

func.func private @square(%t: f64) -> f64 {
  // expected-error @+2 {{is not linear}}
  // expected-note @+1 {{only add them}}
  %y = arith.mulf %t, %t : f64
  return %y : f64
}
func.func @nonlinear(%zero: f64) -> f64 {
  %y = diff.linear @square(%zero) wrt [0] : (f64) -> f64
  return %y : f64
}

// -----

func.func private @add(%t: f64, %c: f64) -> f64 {
  %y = arith.addf %t, %c : f64
  return %y : f64
}
// CHECK-LABEL: @affine
// CHECK: cf.assert {{.*}} "ValueError: this custom rule is not linear
func.func @affine(%zero: f64, %c: f64) -> f64 {
  %y = diff.linear @add(%zero, %c) wrt [0] : (f64, f64) -> f64
  return %y : f64
}

// -----

func.func private @same(%x: f64) -> f64 {
  return %x : f64
}
func.func private @f(%x: f64) -> f64 {
  // expected-error @+2 {{forward mode cannot differentiate a custom_vjp function}}
  // expected-note @+1 {{use reverse mode}}
  %y = diff.custom_vjp @same(%x) wrt [0] rule @same, @same : (f64) -> f64
  return %y : f64
}
func.func @forward(%x: f64) -> f64 {
  %0:2 = diff.jvp @f(%x) wrt [0] of [0] seeds(%x : f64) : (f64) -> (f64, f64)
  return %0#1 : f64
}

// -----

func.func private @same(%x: f64) -> f64 {
  return %x : f64
}
func.func private @f(%x: f64) -> f64 {
  // expected-error @+1 {{there is no rule}}
  %y = diff.custom_jvp @same(%x) wrt [0] : (f64) -> f64
  return %y : f64
}
func.func @no_rule(%x: f64) -> f64 {
  %0:2 = diff.grad @f(%x) wrt [0] : (f64) -> (f64, f64)
  return %0#1 : f64
}
