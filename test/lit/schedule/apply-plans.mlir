// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --apply-plans | FileCheck %s

#a = affine_map<(i, j, k) -> (i, k)>
#b = affine_map<(i, j, k) -> (k, j)>
#c = affine_map<(i, j, k) -> (i, j)>

// CHECK-LABEL: @product
// CHECK-NOT: sched.kernel
// CHECK: sched.nest plan
// CHECK: sched.loop "parallel"
// CHECK: sched.stage
// CHECK: sched.loop "unrolled" unroll 6
// CHECK: sched.loop "vector" lanes 8 unroll 2
// CHECK: sched.loop "serial" {{.*}} reduce("add"
// CHECK: memref.store %{{.*}}, %arg2
func.func @product(%a: memref<67x53xf32>, %b: memref<53x71xf32>, %c: memref<67x71xf32>) {
  %zero = arith.constant 0.0 : f32
  sched.kernel [67, 71, 53] reductions 1 ins(%a, %b : memref<67x53xf32>, memref<53x71xf32>)
      outs(%c : memref<67x71xf32>) maps [#a, #b, #c]
      plan #sched.plan<order = [0, 1, 2], tiles = [0, 16, 0], unroll = [6, 2, 1], vector = 1,
                       lanes = 8, parallel = [1], stage = [1]> {
  ^bb0(%p: f32, %q: f32):
    %product = arith.mulf %p, %q : f32
    %sum = sched.reduce "add" %product from %zero : f32
    sched.yield %sum : f32
  }
  return
}

// -----

func.func @no_plan(%a: memref<4xf64>, %x: f64) {
  // expected-error @+1 {{--choose-plans first}}
  sched.kernel [4] reductions 0 outs(%a : memref<4xf64>) maps [affine_map<(i) -> (i)>] {
    sched.yield %x : f64
  }
  return
}
