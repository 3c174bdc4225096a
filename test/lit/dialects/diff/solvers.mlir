// RUN: loopgrad-opt %s --mlir-print-op-generic | loopgrad-opt | loopgrad-opt | FileCheck %s

func.func @f(%x: tensor<?xf32>, %k: index, %a: f64) -> (tensor<?xf32>, index) {
  return %x, %k : tensor<?xf32>, index
}

// CHECK-LABEL: @solvers
// CHECK: diff.fixed_point @f(%arg0, %arg1, %arg2) tol %arg2 max_steps %arg1 : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
// CHECK: diff.fixed_point @f(%arg0, %arg1, %arg2) tol %arg2 max_steps %arg1 {solve = #diff.solve<adjoint>} :
// CHECK: diff.reversible @f(%arg0, %arg1, %arg2) inverse @f steps %arg1 tol %arg2 : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
// CHECK: diff.reversible @f(%arg0, %arg1, %arg2) inverse @f steps %arg1 tol %arg2 expected(%arg1 : index) {checked = array<i64: 1>, primal = 1 : i64, sums = array<i64: 0>} :
// CHECK: diff.undo @f(%arg0, %arg1, %arg2) inverse @f : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
func.func @solvers(%x: tensor<?xf32>, %n: index, %a: f64) {
  %0:2 = diff.fixed_point @f(%x, %n, %a) tol %a max_steps %n
      : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
  %1:2 = diff.fixed_point @f(%x, %n, %a) tol %a max_steps %n {solve = #diff.solve<adjoint>}
      : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
  %2:2 = diff.reversible @f(%x, %n, %a) inverse @f steps %n tol %a
      : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
  %3:2 = diff.reversible @f(%x, %n, %a) inverse @f steps %n tol %a expected(%n : index)
      {checked = array<i64: 1>, sums = array<i64: 0>, primal = 1}
      : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
  %4:2 = diff.undo @f(%x, %n, %a) inverse @f
      : (tensor<?xf32>, index, f64) -> (tensor<?xf32>, index)
  return
}

func.func @product(%x: f64, %a: f64) -> f64 {
  return %x : f64
}
func.func @counting(%b: f64, %a: f64) -> (f64, index) {
  %count = arith.constant 1 : index
  return %b, %count : f64, index
}
func.func @tangent(%y: f64, %x: f64, %a: f64) -> f64 {
  return %y : f64
}

// CHECK-LABEL: @custom_solvers
// CHECK: diff.root @product(%arg0, %arg1) solver @tangent transposed @tangent : (f64, f64) -> f64
// CHECK: diff.linear_solve @product(%arg0, %arg1) solver @product : (f64, f64) -> f64
// CHECK: diff.linear_solve @product(%arg0, %arg1) solver @counting transposed @product size %arg1 : (f64, f64) -> (f64, index)
func.func @custom_solvers(%x: f64, %a: f64) {
  %0 = diff.root @product(%x, %a) solver @tangent transposed @tangent : (f64, f64) -> f64
  %1 = diff.linear_solve @product(%x, %a) solver @product : (f64, f64) -> f64
  %2:2 = diff.linear_solve @product(%x, %a) solver @counting transposed @product size %a
      : (f64, f64) -> (f64, index)
  return
}
