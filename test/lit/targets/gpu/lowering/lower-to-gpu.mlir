// RUN: loopgrad-opt %s --split-input-file %{gpu-placed} %{gpu-tasks} --lower-to-gpu=target=sm_80 \
// RUN:   | FileCheck %s --implicit-check-not=sched.

// Tiles pass through shared memory as vectors, and a thread keeps several results.
// CHECK-LABEL: func.func @product
// CHECK: gpu.func @task0({{.*}}global>>{{.*}}) workgroup({{.*}}) kernel attributes {{.*}}known_block_size = array<i32: 256, 1, 1>
// CHECK: gpu.block_id
// CHECK: gpu.barrier
// CHECK: memref.load {{.*}}alignment = 16 {{.*}}vector<4xf32>, #gpu.address_space<global>
// CHECK: memref.store {{.*}}workgroup
// CHECK: gpu.barrier
// CHECK-COUNT-4: math.fma {{.*}} : vector<4xf32>
func.func @product(%a: tensor<1024x64xf32>, %b: tensor<64x1024xf32>, %c: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %p = linalg.matmul ins(%a, %b : tensor<1024x64xf32>, tensor<64x1024xf32>) outs(%c : tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %p : tensor<1024x1024xf32>
}

// -----

// CHECK-LABEL: func.func @halves
// CHECK: nvgpu.mma.sync{{.*}}mmaShape = [16, 8, 16]
func.func @halves(%a: tensor<64x64xf16>, %c: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %p = linalg.matmul ins(%a, %a : tensor<64x64xf16>, tensor<64x64xf16>) outs(%c : tensor<64x64xf32>) -> tensor<64x64xf32>
  return %p : tensor<64x64xf32>
}

// -----

// 256 threads share a sum, and add up in two levels.
// CHECK-LABEL: func.func @tree
// CHECK: known_block_size = array<i32: 256, 1, 1>
// CHECK-COUNT-3: gpu.barrier
// CHECK-NOT: gpu.barrier
func.func @tree(%a: tensor<512x8192xf32>, %v: tensor<8192xf32>, %c: tensor<512xf32>) -> tensor<512xf32> {
  %p = linalg.matvec ins(%a, %v : tensor<512x8192xf32>, tensor<8192xf32>) outs(%c : tensor<512xf32>) -> tensor<512xf32>
  return %p : tensor<512xf32>
}
