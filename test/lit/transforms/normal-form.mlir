// A pass that needs the normal form leaves a module in that form as it is, and normalizes any
// other. Normalizing folds, so the sum of constants shows which of the two happened.
// RUN: loopgrad-opt %s --split-input-file --batch-products | FileCheck %s

// CHECK-LABEL: @normal
// CHECK: arith.addi
func.func @normal(%x: tensor<4xf64>, %start: tensor<f64>) -> (tensor<f64>, index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.addi %c1, %c1 : index
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}
      ins(%x : tensor<4xf64>) outs(%start : tensor<f64>) {
  ^bb0(%element: f64, %total: f64):
    %1 = arith.addf %total, %element : f64
    linalg.yield %1 : f64
  } -> tensor<f64>
  return %0, %c2 : tensor<f64>, index
}

// -----

// CHECK-LABEL: @not_a_combiner
// CHECK-NOT: arith.addi
// CHECK: scf.for
func.func @not_a_combiner(%x: tensor<4xf64>, %start: tensor<f64>) -> (tensor<f64>, index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.addi %c1, %c1 : index
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}
      ins(%x : tensor<4xf64>) outs(%start : tensor<f64>) {
  ^bb0(%element: f64, %total: f64):
    %1 = arith.subf %element, %total : f64
    linalg.yield %1 : f64
  } -> tensor<f64>
  return %0, %c2 : tensor<f64>, index
}

// -----

// CHECK-LABEL: @reduction_first
// CHECK: iterator_types = ["parallel", "reduction"]
func.func @reduction_first(%x: tensor<4x3xf64>, %start: tensor<3xf64>) -> tensor<3xf64> {
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>], iterator_types = ["reduction", "parallel"]}
      ins(%x : tensor<4x3xf64>) outs(%start : tensor<3xf64>) {
  ^bb0(%element: f64, %total: f64):
    %1 = arith.addf %total, %element : f64
    linalg.yield %1 : f64
  } -> tensor<3xf64>
  return %0 : tensor<3xf64>
}

// -----

// CHECK-LABEL: @captured_scalar
// CHECK: ins(%arg0, %arg1 : tensor<4xf64>, f64)
func.func @captured_scalar(%x: tensor<4xf64>, %factor: f64) -> tensor<4xf64> {
  %out = tensor.empty() : tensor<4xf64>
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf64>) outs(%out : tensor<4xf64>) {
  ^bb0(%element: f64, %old: f64):
    %1 = arith.mulf %element, %factor : f64
    linalg.yield %1 : f64
  } -> tensor<4xf64>
  return %0 : tensor<4xf64>
}

// -----

// CHECK-LABEL: @expanded_arithmetic
// CHECK: arith.cmpf uno
func.func @expanded_arithmetic(%x: f64) -> i1 {
  %0 = math.isnan %x : f64
  return %0 : i1
}

// -----

// A body may stop a gradient, and may capture arithmetic on constants, as CSE leaves it.
// CHECK-LABEL: @as_the_frontend_emits
// CHECK: arith.negf
// CHECK: linalg.generic
func.func @as_the_frontend_emits(%x: tensor<4xf64>) -> tensor<4xf64> {
  %two = arith.constant 2.0 : f64
  %factor = arith.negf %two : f64
  %out = tensor.empty() : tensor<4xf64>
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf64>) outs(%out : tensor<4xf64>) {
  ^bb0(%element: f64, %old: f64):
    %1 = diff.stop_gradient %element : f64
    %2 = arith.mulf %1, %factor : f64
    linalg.yield %2 : f64
  } -> tensor<4xf64>
  return %0 : tensor<4xf64>
}
