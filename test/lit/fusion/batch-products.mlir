// RUN: loopgrad-opt %s --batch-products --simplify | FileCheck %s

// The projection of the inputs moves out. The product with the carry cannot.
// CHECK-LABEL: @recurrence
// CHECK: linalg.generic {{.*}} ["parallel", "parallel", "reduction"]
// CHECK: scf.for
// CHECK: "reduction"
// CHECK-NOT: "reduction"
// CHECK: return
func.func @recurrence(%xs: tensor<100x64xf32>, %w: tensor<64x64xf32>, %u: tensor<64x64xf32>)
    -> tensor<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %zero = arith.constant 0.0 : f32
  %zeros = tensor.splat %zero : tensor<64xf32>
  %0 = scf.for %t = %c0 to %c100 step %c1 iter_args(%h = %zeros) -> tensor<64xf32> {
    %x = tensor.extract_slice %xs[%t, 0] [1, 64] [1, 1] : tensor<100x64xf32> to tensor<64xf32>
    %empty = tensor.empty() : tensor<64xf32>
    %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<64xf32>) -> tensor<64xf32>
    %1 = linalg.matvec ins(%w, %x : tensor<64x64xf32>, tensor<64xf32>)
        outs(%start : tensor<64xf32>) -> tensor<64xf32>
    %2 = linalg.matvec ins(%u, %h : tensor<64x64xf32>, tensor<64xf32>)
        outs(%1 : tensor<64xf32>) -> tensor<64xf32>
    %3 = math.tanh %2 : tensor<64xf32>
    scf.yield %3 : tensor<64xf32>
  }
  return %0 : tensor<64xf32>
}
