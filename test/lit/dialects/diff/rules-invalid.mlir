// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+1 {{@missing is not a function with a body}}
  %0 = diff.custom_jvp @f(%x) wrt [0] rule @missing : (f64) -> f64
  return
}

// -----

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+1 {{wrt must list distinct floating-point operands, but has 1}}
  %0 = diff.custom_jvp @f(%x) wrt [1] : (f64) -> f64
  return
}

// -----

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+1 {{wrt must list distinct floating-point operands, but has 0}}
  %0 = diff.linear @f(%x) wrt [0, 0] : (f64) -> f64
  return
}

// -----

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+1 {{but must have '(f64, f64) -> (f64, f64)'}}
  %0 = diff.custom_jvp @f(%x) wrt [0] rule @f : (f64) -> f64
  return
}

// -----

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+1 {{but must have '(f64) -> ()'}}
  %0 = diff.custom_vjp @f(%x) wrt [] rule @f, @f : (f64) -> f64
  return
}

// -----

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+1 {{zero must list operands that are not in wrt, but has 0}}
  %0 = diff.custom_vjp @f(%x) wrt [0] {zero = array<i64: 0>} : (f64) -> f64
  return
}

// -----

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+2 {{expected one of [callee, pullback] for a source of tangents, got: rule}}
  // expected-error @+1 {{failed to parse}}
  %0 = diff.custom_vjp @f(%x) wrt [0] {tangents = #diff.tangents<rule>} : (f64) -> f64
  return
}

// -----

func.func private @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64) {
  // expected-error @+1 {{needs both a rule and a pullback, or neither}}
  %0 = "diff.custom_vjp"(%x) {callee = @f, rule = @f, wrt = array<i64: 0>} : (f64) -> f64
  return
}

// -----

func.func private @f(%n: index) -> index {
  return %n : index
}
func.func @g(%n: index) {
  // expected-error @+1 {{has a result that is not floating point}}
  %0 = diff.linear @f(%n) wrt [] : (index) -> index
  return
}
