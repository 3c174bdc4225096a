// The ops and constants that exporters of models write, as text and as bytecode.
// RUN: loopgrad-opt %s --normalize | FileCheck %s --implicit-check-not=resource
// RUN: loopgrad-opt %s --emit-bytecode | loopgrad-opt --normalize \
// RUN:   | FileCheck %s --implicit-check-not=resource

// CHECK-LABEL: @weights
// CHECK: arith.constant dense<[1.000000e+00, -2.000000e+00]> : tensor<2xf32>
func.func @weights() -> tensor<2xf32> {
  %0 = arith.constant dense_resource<w> : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: @softmax
// CHECK: arith.maximumf
// CHECK: diff.stop_gradient
// CHECK: arith.subf
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
func.func @softmax(%x: tensor<4x?xf32>) -> tensor<4x?xf32> {
  %0 = linalg.softmax dimension(1) ins(%x : tensor<4x?xf32>) outs(%x : tensor<4x?xf32>) -> tensor<4x?xf32>
  return %0 : tensor<4x?xf32>
}

// CHECK-LABEL: @reshape
// CHECK: %[[FLAT:.*]] = tensor.collapse_shape %arg0
// CHECK: tensor.expand_shape %{{.*}} output_shape [%{{.*}}, 3]
func.func @reshape(%x: tensor<?x2xf32>, %shape: tensor<2xi32>) -> tensor<?x3xf32> {
  %0 = tensor.reshape %x(%shape) : (tensor<?x2xf32>, tensor<2xi32>) -> tensor<?x3xf32>
  return %0 : tensor<?x3xf32>
}

// The first four bytes are the alignment, here 1024.
{-# dialect_resources: { builtin: { w: "0x000400000000803F000000C0" } } #-}
