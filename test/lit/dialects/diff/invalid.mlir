// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics

func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{@missing is not a function with a body}}
  %0:2 = diff.grad @missing(%x) wrt [0] : (f64) -> (f64, f64)
  return
}

// -----

func.func private @f(f64) -> f64
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{@f is not a function with a body}}
  %0:2 = diff.grad @f(%x) wrt [0] : (f64) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{operands do not match the callee's arguments}}
  %0:2 = diff.grad @f(%x) wrt [0] : (f64) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{names argument 2, but the callee has 2}}
  %0:2 = diff.grad @f(%x, %n) wrt [2] : (f64, index) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{names argument 0 twice}}
  %0:3 = diff.grad @f(%x, %n) wrt [0, 0] : (f64, index) -> (f64, f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{argument 1 has type 'index', which is not floating point}}
  %0:2 = diff.grad @f(%x, %n) wrt [1] : (f64, index) -> (f64, index)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{expects results of types ('f64', 'f64')}}
  %0 = diff.grad @f(%x, %n) wrt [0] : (f64, index) -> f64
  return
}

// -----

func.func @f(%x: f64) {
  return
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{names result 0, but the callee has 0}}
  %0 = diff.grad @f(%x) wrt [0] : (f64) -> f64
  return
}

// -----

func.func @f(%v: tensor<2xf64>) -> tensor<2xf64> {
  return %v : tensor<2xf64>
}
func.func @g(%v: tensor<2xf64>) {
  // expected-error @+1 {{needs a scalar first result}}
  %0:2 = diff.grad @f(%v) wrt [0] : (tensor<2xf64>) -> (tensor<2xf64>, tensor<2xf64>)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{expects seeds of types ('f64')}}
  %0:2 = diff.vjp @f(%x, %n) wrt [0] of [0] seeds(%n : index) : (f64, index) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{expects seeds of types ('f64')}}
  %0:2 = diff.jvp @f(%x, %n) wrt [0] of [0] : (f64, index) -> (f64, f64)
  return
}

// -----

func.func @f(%x: f64, %n: index) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{names result -1}}
  %0:2 = diff.jvp @f(%x, %n) wrt [0] of [-1] seeds(%x : f64) : (f64, index) -> (f64, f64)
  return
}

// -----

func.func @g() {
  // expected-error @+1 {{a tape holds scalars or ranked arrays}}
  %t = diff.tape : !diff.tape<tensor<*xf64>>
  return
}

// -----

func.func @g() {
  // expected-error @+1 {{a tape holds scalars or ranked arrays}}
  %t = diff.tape : !diff.tape<!diff.tape<f64>>
  return
}

// -----

func.func @g(%t: !diff.tape<f64>, %x: f32) {
  // expected-error @+1 {{pushes 'f32' on a tape of 'f64'}}
  %0 = diff.push %t, %x : !diff.tape<f64>, f32
  return
}

// -----

func.func @g(%t: !diff.tape<f64>) {
  // expected-error @+1 {{the entry has the tape's entry type}}
  %0:2 = "diff.pop"(%t) : (!diff.tape<f64>) -> (!diff.tape<f64>, f32)
  return
}
