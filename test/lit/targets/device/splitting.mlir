// RUN: loopgrad-opt %s --normalize --fuse --isolate-products --split-sums=target=npu | FileCheck %s

// The parts, what is left over, and their total.
// CHECK-LABEL: func.func @long_sum
// CHECK: sched.kernel [47, 20864] reductions 1
// CHECK: sched.kernel [19392] reductions 1
// CHECK: sched.kernel [47] reductions 1
func.func @long_sum(%x: tensor<1000000xf32>, %start: tensor<f32>) -> tensor<f32> {
  %y = linalg.dot ins(%x, %x : tensor<1000000xf32>, tensor<1000000xf32>) outs(%start : tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// CHECK-LABEL: func.func @layer
// CHECK: sched.kernel [64, 64, 64] reductions 1
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: sched.reduce
// CHECK-NEXT: sched.yield
// CHECK: sched.kernel [64, 64] reductions 0
// CHECK: math.absf
func.func @layer(%a: tensor<64x64xf32>, %b: tensor<64x64xf32>, %c: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %p = linalg.matmul ins(%a, %b : tensor<64x64xf32>, tensor<64x64xf32>) outs(%c : tensor<64x64xf32>) -> tensor<64x64xf32>
  %y = math.absf %p : tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}
