// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics | loopgrad-opt --split-input-file | FileCheck %s

func.func @f(%x: f64, %w: tensor<3xf32>) -> (tensor<3xf32>, f64) {
  return %w, %x : tensor<3xf32>, f64
}
// CHECK: diff.map @f(%arg0, %arg1) mapped [0] : (tensor<?xf64>, tensor<3xf32>) -> (tensor<?x3xf32>, tensor<?xf64>)
// CHECK: diff.map @f(%arg0, %arg1) mapped [0] shared [0] : (tensor<?xf64>, tensor<3xf32>) -> (tensor<3xf32>, tensor<?xf64>)
func.func @g(%xs: tensor<?xf64>, %w: tensor<3xf32>) {
  %0:2 = diff.map @f(%xs, %w) mapped [0] : (tensor<?xf64>, tensor<3xf32>) -> (tensor<?x3xf32>, tensor<?xf64>)
  %1:2 = diff.map @f(%xs, %w) mapped [0] shared [0] : (tensor<?xf64>, tensor<3xf32>) -> (tensor<3xf32>, tensor<?xf64>)
  return
}

// -----

func.func @f(%x: f64, %y: f64) -> f64 {
  return %x : f64
}
func.func @g(%xs: tensor<4xf64>, %x: f64) {
  // expected-error @+1 {{must map an input that has an axis}}
  %0 = diff.map @f(%x, %x) mapped [0] : (f64, f64) -> f64
  return
}

// -----

func.func @f(%x: f64, %y: f64) -> f64 {
  return %x : f64
}
func.func @g(%xs: tensor<4xf64>, %x: f64) {
  // expected-error @+1 {{must map an input that has an axis}}
  %0 = diff.map @f(%xs, %x) mapped [2] : (tensor<4xf64>, f64) -> tensor<4xf64>
  return
}

// -----

func.func @f(%x: f64, %y: f64) -> f64 {
  return %x : f64
}
func.func @g(%xs: tensor<4xf64>, %x: f64) {
  // expected-error @+1 {{has 1 inputs, but the callee has 2}}
  %0 = diff.map @f(%xs) mapped [0] : (tensor<4xf64>) -> tensor<4xf64>
  return
}

// -----

func.func @f(%x: f64, %y: f64) -> f64 {
  return %x : f64
}
func.func @g(%xs: tensor<4xf64>, %x: f64) {
  // expected-error @+1 {{must list distinct inputs below 2}}
  %0 = diff.map @f(%xs, %x) mapped [0, 0] : (tensor<4xf64>, f64) -> tensor<4xf64>
  return
}

// -----

func.func @f(%x: f64, %y: f64) -> f64 {
  return %x : f64
}
func.func @g(%xs: tensor<4xf64>, %x: f64) {
  // expected-error @+1 {{input 1 must have type 'tensor<4xf64>'}}
  %0 = diff.map @f(%xs, %x) mapped [0, 1] : (tensor<4xf64>, f64) -> tensor<4xf64>
  return
}

// -----

func.func @f(%x: f64, %y: f64) -> f64 {
  return %x : f64
}
func.func @g(%xs: tensor<4xf64>, %x: f64) {
  // expected-error @+1 {{result 0 must have type 'tensor<4xf64>'}}
  %0 = diff.map @f(%xs, %x) mapped [0] : (tensor<4xf64>, f64) -> tensor<5xf64>
  return
}

// -----

func.func @f(%x: f64, %y: f64) -> f64 {
  return %x : f64
}
func.func @g(%xs: tensor<4xf64>, %x: f64) {
  // expected-error @+1 {{must list distinct results below 1}}
  %0 = diff.map @f(%xs, %x) mapped [0] shared [1] : (tensor<4xf64>, f64) -> f64
  return
}
