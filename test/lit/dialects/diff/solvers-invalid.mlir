// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics

func.func @h(%x: f64) -> (f64, f64) {
  return %x, %x : f64, f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{@h has the type}}
  %0 = diff.fixed_point @h(%x) tol %x max_steps %n : (f64) -> f64
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{needs inputs that start with the types of its results}}
  %0 = diff.fixed_point @f(%n) tol %x max_steps %n : (index) -> f64
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{needs a state of at least one value}}
  diff.fixed_point @f(%x) tol %x max_steps %n : (f64) -> ()
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+2 {{expected one of [forward, tangent, adjoint]}}
  // expected-error @+1 {{failed to parse}}
  %0 = diff.fixed_point @f(%x) tol %x max_steps %n {solve = #diff.solve<sideways>} : (f64) -> f64
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @h(%x: f64) -> (f64, f64) {
  return %x, %x : f64, f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{@h has the type}}
  %0 = diff.reversible @f(%x) inverse @h steps %n tol %x : (f64) -> f64
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{names result 1, but has 1}}
  %0 = diff.reversible @f(%x) inverse @f steps %n tol %x {sums = array<i64: 1>} : (f64) -> f64
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{needs expected values of types ('f64')}}
  %0 = diff.reversible @f(%x) inverse @f steps %n tol %x {checked = array<i64: 0>} : (f64) -> f64
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%x: f64, %n: index) {
  // expected-error @+1 {{@missing is not a function with a body}}
  %0 = diff.undo @f(%x) inverse @missing : (f64) -> f64
  return
}

// -----

func.func @f(%x: f64) -> f64 {
  return %x : f64
}
func.func @g(%t: !diff.tape<f64>) {
  // expected-error @+1 {{needs a state of scalars and ranked tensors}}
  %0 = diff.undo @f(%t) inverse @f : (!diff.tape<f64>) -> !diff.tape<f64>
  return
}

// -----

func.func @f(%n: index) -> index {
  return %n : index
}
func.func @g(%n: index) {
  // expected-error @+1 {{needs a callee that gives floating-point values}}
  %0 = diff.linear_solve @f(%n) solver @f : (index) -> index
  return
}
