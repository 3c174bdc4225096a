// RUN: loopgrad-opt %s --fuse | FileCheck %s --implicit-check-not=linalg.generic --implicit-check-not=sched.kernel

// CHECK-LABEL: @elementwise
// CHECK: sched.kernel {{ ?}}[100] reductions 0
// CHECK-DAG: math.exp
// CHECK-DAG: arith.mulf
func.func @elementwise(%a: tensor<100xf32>, %b: tensor<100xf32>) -> tensor<100xf32> {
  %0 = math.exp %a : tensor<100xf32>
  %1 = arith.mulf %0, %b : tensor<100xf32>
  return %1 : tensor<100xf32>
}

// CHECK-LABEL: @epilogue
// CHECK: sched.kernel {{ ?}}[32, 48, 64] reductions 1
// CHECK: sched.reduce add
// CHECK: math.absf
func.func @epilogue(%a: tensor<32x64xf32>, %b: tensor<64x48xf32>, %c: tensor<32x48xf32>)
    -> tensor<32x48xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<32x64xf32>, tensor<64x48xf32>)
      outs(%c : tensor<32x48xf32>) -> tensor<32x48xf32>
  %1 = math.absf %0 : tensor<32x48xf32>
  return %1 : tensor<32x48xf32>
}

// A product would compute each exponential 48 times.
// CHECK-LABEL: @no_recomputation
// CHECK: sched.kernel {{.*}} reductions 0
// CHECK: math.exp
// CHECK: sched.kernel {{.*}} reductions 1
func.func @no_recomputation(%a: tensor<32x64xf32>, %b: tensor<64x48xf32>, %c: tensor<32x48xf32>)
    -> tensor<32x48xf32> {
  %0 = math.exp %a : tensor<32x64xf32>
  %1 = linalg.matmul ins(%0, %b : tensor<32x64xf32>, tensor<64x48xf32>)
      outs(%c : tensor<32x48xf32>) -> tensor<32x48xf32>
  return %1 : tensor<32x48xf32>
}

// Cleared first, the slice would have to be copied for the exponential. That kernel clears it.
// CHECK-LABEL: @read_before_fill
// CHECK: sched.kernel
// CHECK: math.exp
// CHECK-NEXT: sched.yield %{{.*}}, %{{.*}} : f32, f32
// CHECK-NOT: sched.kernel
// CHECK: tensor.insert_slice
func.func @read_before_fill(%a: tensor<100xf32>) -> (tensor<100xf32>, tensor<98xf32>) {
  %zero = arith.constant 0.0 : f32
  %old = tensor.extract_slice %a[1] [98] [1] : tensor<100xf32> to tensor<98xf32>
  %empty = tensor.empty() : tensor<98xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<98xf32>) -> tensor<98xf32>
  %0 = tensor.insert_slice %zeros into %a[1] [98] [1] : tensor<98xf32> into tensor<100xf32>
  %1 = math.exp %old : tensor<98xf32>
  return %0, %1 : tensor<100xf32>, tensor<98xf32>
}
