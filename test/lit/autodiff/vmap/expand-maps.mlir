// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --expand-maps | FileCheck %s

// A product of a matrix and a vector becomes one of two matrices.
// CHECK-LABEL: @product
// CHECK-NOT: scf.for
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]} ins(%arg1, %arg0 : tensor<3x4xf32>, tensor<8x4xf32>)
// CHECK-NOT: func.func private
func.func @product(%xs: tensor<8x4xf32>, %w: tensor<3x4xf32>) -> tensor<8x3xf32> {
  %0 = diff.map @f(%xs, %w) mapped [0] : (tensor<8x4xf32>, tensor<3x4xf32>) -> tensor<8x3xf32>
  return %0 : tensor<8x3xf32>
}
func.func private @f(%x: tensor<4xf32>, %w: tensor<3x4xf32>) -> tensor<3xf32> {
  %zeros = arith.constant dense<0.0> : tensor<3xf32>
  %0 = linalg.matvec ins(%w, %x : tensor<3x4xf32>, tensor<4xf32>) outs(%zeros : tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// All batch elements go through this loop together. The sine is computed once, and only for a non-empty batch.
// CHECK-LABEL: @together
// CHECK: scf.if
// CHECK: math.sin %arg1 : f64
// CHECK: scf.for {{.*}} to %arg2 {{.*}} -> (tensor<?xf64>)
// CHECK-NOT: scf.for
// CHECK: linalg.generic
func.func @together(%xs: tensor<?xf64>, %a: f64, %n: index) -> tensor<?xf64> {
  %0 = diff.map @f(%xs, %a, %n) mapped [0] : (tensor<?xf64>, f64, index) -> tensor<?xf64>
  return %0 : tensor<?xf64>
}
func.func private @f(%x: f64, %a: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %s = math.sin %a : f64
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> f64 {
    %1 = arith.mulf %y, %s : f64
    scf.yield %1 : f64
  }
  return %0 : f64
}

// -----

// Each batch element has its own trip count. Its tape passes between two loops in one loop over the batch.
// CHECK-LABEL: @apart
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK: diff.tape : !diff.tape<f64>
// CHECK: scf.while
// CHECK: diff.push
// CHECK-NOT: scf.for
// CHECK: scf.while
// CHECK: diff.pop
func.func @apart(%xs: tensor<8xf64>) -> tensor<8xf64> {
  %0 = diff.map @slope(%xs) mapped [0] : (tensor<8xf64>) -> tensor<8xf64>
  return %0 : tensor<8xf64>
}
func.func private @slope(%x: f64) -> f64 {
  %0:2 = diff.grad @f(%x) wrt [0] : (f64) -> (f64, f64)
  return %0#1 : f64
}
func.func private @f(%x: f64) -> f64 {
  %limit = arith.constant 0.1 : f64
  %0 = scf.while (%y = %x) : (f64) -> f64 {
    %more = arith.cmpf ogt, %y, %limit : f64
    scf.condition(%more) %y : f64
  } do {
  ^bb0(%y: f64):
    %1 = math.sin %y : f64
    scf.yield %1 : f64
  }
  return %0 : f64
}

// -----

// A short branch becomes selections, of its input and its check too.
// CHECK-LABEL: @masked
// CHECK-NOT: scf.
// CHECK: arith.select {{.*}} : f64
// CHECK: arith.select {{.*}} : i1
// CHECK: cf.assert
// CHECK: math.sqrt
// CHECK: arith.select {{.*}} : f64
// CHECK-NOT: scf.
func.func @masked(%xs: tensor<8xf64>, %flags: tensor<8xi1>) -> tensor<8xf64> {
  %0 = diff.map @f(%xs, %flags) mapped [0, 1] : (tensor<8xf64>, tensor<8xi1>) -> tensor<8xf64>
  return %0 : tensor<8xf64>
}
func.func private @f(%x: f64, %flag: i1) -> f64 {
  %zero = arith.constant 0.0 : f64
  %0 = scf.if %flag -> f64 {
    %valid = arith.cmpf oge, %x, %zero : f64
    cf.assert %valid, "ValueError: math domain error"
    %1 = math.sqrt %x : f64
    scf.yield %1 : f64
  } else {
    scf.yield %x : f64
  }
  return %0 : f64
}

// -----

func.func @not_shared(%xs: tensor<8xf64>) -> f64 {
  // expected-error @+1 {{depends on a mapped argument}}
  %0 = diff.map @f(%xs) mapped [0] shared [0] : (tensor<8xf64>) -> f64
  return %0 : f64
}
func.func private @f(%x: f64) -> f64 {
  %0 = math.sin %x : f64
  return %0 : f64
}
