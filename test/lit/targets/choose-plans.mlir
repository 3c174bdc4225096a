// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics %{choose-plans} | FileCheck %s

#a = affine_map<(i, j, k) -> (i, k)>
#b = affine_map<(i, j, k) -> (k, j)>
#c = affine_map<(i, j, k) -> (i, j)>
#same = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: @a_large_product_uses_vectors_and_threads
// CHECK: plan #sched.plan<{{.*}} vector = 1, lanes = 8, parallel = [{{[0-9]}}
func.func @a_large_product_uses_vectors_and_threads(%a: memref<512x512xf32>, %c: memref<512x512xf32>) {
  %zero = arith.constant 0.0 : f32
  sched.kernel [512, 512, 512] reductions 1 ins(%a, %a : memref<512x512xf32>, memref<512x512xf32>)
      outs(%c : memref<512x512xf32>) maps [#a, #b, #c] {
  ^bb0(%p: f32, %q: f32):
    %product = arith.mulf %p, %q : f32
    %sum = sched.reduce add %product from %zero : f32
    sched.yield %sum : f32
  }
  return
}

// CHECK-LABEL: @a_small_dense_kernel_is_one_loop_on_one_thread
// CHECK: sched.kernel {{ ?}}[60] {{.*}} lanes = 4, parallel = []
func.func @a_small_dense_kernel_is_one_loop_on_one_thread(%a: memref<20x3xf64>) {
  sched.kernel [20, 3] reductions 0 ins(%a : memref<20x3xf64>) outs(%a : memref<20x3xf64>)
      maps [#same, #same] {
  ^bb0(%x: f64):
    %y = arith.negf %x : f64
    sched.yield %y : f64
  }
  return
}

// CHECK-LABEL: @a_given_plan_stays
// CHECK: order = [1, 0], tiles = [7, 0]
func.func @a_given_plan_stays(%a: memref<20x3xf64>, %x: f64) {
  sched.kernel [20, 3] reductions 0 outs(%a : memref<20x3xf64>) maps [#same]
      plan #sched.plan<order = [1, 0], tiles = [7, 0], unroll = [1, 1], vector = 0, lanes = 1,
                       parallel = [], stage = []> {
    sched.yield %x : f64
  }
  return
}

// -----

func.func @on_tensors(%x: f64) -> tensor<4xf64> {
  // expected-error @+1 {{run --plan-buffers first}}
  %0 = sched.kernel [4] reductions 0 maps [affine_map<(i) -> (i)>] {
    sched.yield %x : f64
  } -> tensor<4xf64>
  return %0 : tensor<4xf64>
}
