// RUN: loopgrad-opt %s --fuse --pack-weights=target=avx2 | FileCheck %s

// CHECK-LABEL: @invariant_weights
// CHECK: sched.kernel {{.*}} reductions 0 ins(%{{.*}} : tensor<{{.*}}256
// CHECK: scf.for
// CHECK-NOT: %arg1
// CHECK: return
func.func @invariant_weights(%x: tensor<32x256xf32>, %w: tensor<256x256xf32>, %n: index)
    -> tensor<32x256xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> tensor<32x256xf32> {
    %1 = linalg.matmul ins(%h, %w : tensor<32x256xf32>, tensor<256x256xf32>)
        outs(%x : tensor<32x256xf32>) -> tensor<32x256xf32>
    scf.yield %1 : tensor<32x256xf32>
  }
  return %0 : tensor<32x256xf32>
}

// Both matrices of a sum of products are turned, and two kernels share one copy.
// CHECK-LABEL: @several_products
// CHECK-COUNT-2: sched.kernel {{.*}} reductions 0 ins(%{{.*}} : tensor<40x40xf32>
// CHECK-NOT: sched.kernel {{.*}}40x40xf32
// CHECK: scf.for
// CHECK-NOT: tensor<40x40xf32>
// CHECK: return
#matrix = affine_map<(i, k) -> (i, k)>
#vector = affine_map<(i, k) -> (k)>
#result = affine_map<(i, k) -> (i)>
func.func @several_products(%x: tensor<40xf32>, %v: tensor<40x40xf32>, %w: tensor<40x40xf32>,
    %n: index) -> tensor<40xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> tensor<40xf32> {
    %1 = linalg.matvec ins(%w, %h : tensor<40x40xf32>, tensor<40xf32>)
        outs(%x : tensor<40xf32>) -> tensor<40xf32>
    %2 = linalg.generic {indexing_maps = [#matrix, #vector, #matrix, #vector, #result],
                         iterator_types = ["parallel", "reduction"]}
        ins(%v, %h, %w, %1 : tensor<40x40xf32>, tensor<40xf32>, tensor<40x40xf32>, tensor<40xf32>)
        outs(%x : tensor<40xf32>) {
    ^bb0(%a: f32, %b: f32, %c: f32, %d: f32, %sum: f32):
      %ab = arith.mulf %a, %b : f32
      %cd = arith.mulf %c, %d : f32
      %term = arith.addf %ab, %cd : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<40xf32>
    scf.yield %2 : tensor<40xf32>
  }
  return %0 : tensor<40xf32>
}

// CHECK-LABEL: @no_loop
// CHECK-NEXT: sched.kernel {{.*}} reductions 1
// CHECK-NOT: sched.kernel
func.func @no_loop(%w: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %0 = linalg.matmul ins(%w, %w : tensor<256x256xf32>, tensor<256x256xf32>)
      outs(%w : tensor<256x256xf32>) -> tensor<256x256xf32>
  return %0 : tensor<256x256xf32>
}

// A frozen matrix gets two packed arguments: whole panels, and the columns that are left.
// CHECK-LABEL: @frozen
// CHECK-SAME: %arg3: tensor<16x256x16xf32>, %arg4: tensor<1x256x7xf32>
// CHECK-SAME: loopgrad.packed = [array<i64: 1, 0, 16, 256, 16, 16, 263, 1>, array<i64: 1, 256, 1, 256, 7, 7, 263, 1>]
// CHECK-NOT: %arg1
// CHECK: return
func.func @frozen(%x: tensor<32x256xf32>, %w: tensor<256x263xf32>, %y: tensor<32x263xf32>)
    -> tensor<32x263xf32> attributes {loopgrad.frozen = array<i64: 1>} {
  %0 = linalg.matmul ins(%x, %w : tensor<32x256xf32>, tensor<256x263xf32>)
      outs(%y : tensor<32x263xf32>) -> tensor<32x263xf32>
  return %0 : tensor<32x263xf32>
}
