// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --insert-checks | FileCheck %s

// CHECK-LABEL: @unknown
// CHECK: cf.assert %{{.*}}, "ZeroDivisionError:
// CHECK: arith.divui
// CHECK: cf.assert %{{.*}}, "IndexError: an index is out of bounds for axis 0"
// CHECK-NEXT: tensor.extract
func.func @unknown(%a: tensor<?xf32>, %i: index, %j: index) -> f32 {
  %k = arith.divui %i, %j : index
  %0 = tensor.extract %a[%k] : tensor<?xf32>
  return %0 : f32
}

// CHECK-LABEL: @proven
// CHECK-NOT: cf.assert
// CHECK-NOT: overflow
// CHECK: return
func.func @proven(%a: tensor<8xi32>, %start: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %three = arith.constant 3 : i32
  %0 = scf.for %i = %c0 to %c8 step %c1 iter_args(%sum = %start) -> i32 {
    %x = tensor.extract %a[%i] : tensor<8xi32>
    %third = arith.divsi %x, %three : i32
    %next = arith.addi %sum, %third overflow<nsw> : i32
    scf.yield %next : i32
  }
  return %0 : i32
}

// -----

// Upstream's verifier looks only at the first point and the last.
func.func @corner(%a: tensor<4xf32>, %out: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-error @+1 {{an indexing map leaves its operand}}
  %0 = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i - j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<4xf32>) outs(%out : tensor<4x4xf32>) {
  ^bb0(%x: f32, %old: f32):
    linalg.yield %x : f32
  } -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// -----

func.func private @same(%x: tensor<?xf64>) -> tensor<?xf64> {
  return %x : tensor<?xf64>
}

// Only a call that checks its own extents can have dynamic ones.
func.func @calls(%x: tensor<?xf64>) -> tensor<?xf64> {
  %y = diff.checkpoint @same(%x) : (tensor<?xf64>) -> tensor<?xf64>
  // expected-error @+1 {{the operands and results of 'diff.undo' must have static shapes}}
  %z = diff.undo @same(%y) inverse @same : (tensor<?xf64>) -> tensor<?xf64>
  return %z : tensor<?xf64>
}
