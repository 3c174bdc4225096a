// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --differentiate="func=f wrt=0" | FileCheck %s

// Only the branch taken is differentiated.
// CHECK-LABEL: @f_grad(%arg0: f64, %arg1: i1) -> f64
// CHECK-NOT: math.cos
// CHECK: scf.if %arg1
// CHECK: math.cos
func.func @f(%x: f64, %flag: i1) -> f64 {
  %0 = scf.if %flag -> f64 {
    %1 = math.sin %x : f64
    scf.yield %1 : f64
  } else {
    scf.yield %x : f64
  }
  return %0 : f64
}

// -----

// A read in a loop becomes an update of one element, and nothing is saved.
// CHECK-LABEL: @f_grad(%arg0: tensor<?xf64>, %arg1: index) -> tensor<?xf64>
// CHECK-NOT: diff.tape
// CHECK: scf.for
// CHECK-NOT: linalg.generic
// CHECK: tensor.insert
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @f(%a: tensor<?xf64>, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f64 {
    %x = tensor.extract %a[%i] : tensor<?xf64>
    %next = arith.addf %sum, %x : f64
    scf.yield %next : f64
  }
  return %0 : f64
}

// -----

// CHECK-LABEL: @f_grad(%arg0: f32) -> f32
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0.0
// CHECK-NEXT: return %[[ZERO]]
func.func @f(%x: f32) -> f32 {
  %0 = diff.stop_gradient %x : f32
  %1 = math.exp %0 : f32
  return %1 : f32
}

// -----

// Requests in the module are expanded too, and their private callees go.
// CHECK-NOT: @sine
// CHECK-LABEL: @f(
// CHECK: math.cos
// CHECK-LABEL: @f_grad(
// CHECK: math.sin
func.func private @sine(%x: f64) -> f64 {
  %0 = math.sin %x : f64
  return %0 : f64
}
func.func @f(%x: f64, %dx: f64) -> f64 {
  %y, %dy = diff.jvp @sine(%x) wrt [0] of [0] seeds(%dx : f64) : (f64) -> (f64, f64)
  return %dy : f64
}

// -----

// expected-error @+1 {{the first result must be a floating-point scalar}}
func.func @f(%x: tensor<2xf64>) -> tensor<2xf64> {
  return %x : tensor<2xf64>
}

// -----

// expected-error @+1 {{wrt must list distinct floating-point arguments: 1}}
func.func @f(%n: index, %x: f64) -> f64 {
  return %x : f64
}

// -----

// expected-error @+1 {{there is no function @f}}
module {}

// -----

func.func @f(%x: f64) -> f64 {
  // expected-error @+1 {{must not be recursive}}
  %y, %dx = diff.grad @f(%x) wrt [0] : (f64) -> (f64, f64)
  return %dx : f64
}
