// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --apply-plans | FileCheck %s

#a = affine_map<(i, j, k) -> (i, k)>
#b = affine_map<(i, j, k) -> (k, j)>
#c = affine_map<(i, j, k) -> (i, j)>

// CHECK-LABEL: @product
// CHECK-NOT: sched.kernel
// CHECK: sched.nest plan
// CHECK: sched.loop parallel
// CHECK: sched.stage
// CHECK: sched.loop unrolled unroll 6
// CHECK: sched.loop vector lanes 8 unroll 2
// CHECK: sched.loop serial {{.*}} reduce(add
// CHECK: memref.store %{{.*}}, %arg2
func.func @product(%a: memref<67x53xf32>, %b: memref<53x71xf32>, %c: memref<67x71xf32>) {
  %zero = arith.constant 0.0 : f32
  sched.kernel [67, 71, 53] reductions 1 ins(%a, %b : memref<67x53xf32>, memref<53x71xf32>)
      outs(%c : memref<67x71xf32>) maps [#a, #b, #c]
      plan #sched.plan<order = [0, 1, 2], tiles = [0, 16, 0], unroll = [6, 2, 1], vector = 1,
                       lanes = 8, parallel = [1], stage = [1]> {
  ^bb0(%p: f32, %q: f32):
    %product = arith.mulf %p, %q : f32
    %sum = sched.reduce add %product from %zero : f32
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

// -----

// A kernel that repeats has its own operands. One that differs in the operands that are the same,
// or in a layout, is no repeat.

#i = affine_map<(i) -> (i)>
#plan = #sched.plan<order = [0], tiles = [0], unroll = [1], vector = 0, lanes = 1, parallel = [],
                    stage = []>
!dense = memref<?xf64>
!spaced = memref<?xf64, strided<[2]>>

// CHECK-LABEL: @repeats
// CHECK-SAME: (%[[A:.*]]: memref<?xf64>, %[[B:.*]]: memref<?xf64>, %[[C:.*]]: memref<?xf64, {{.*}}>, %[[M:.*]]: index, %[[N:.*]]: index, %[[X:.*]]: f64, %[[Y:.*]]: f64)
func.func @repeats(%a: !dense, %b: !dense, %c: !spaced, %m: index, %n: index, %x: f64, %y: f64) {
  // CHECK: sched.loop {{.*}}%[[M]]
  // CHECK: memref.load %[[A]]
  // CHECK: arith.mulf %{{.*}}, %[[X]]
  // CHECK: memref.store %{{.*}}, %[[A]]
  sched.kernel [%m] reductions 0 ins(%a : !dense) outs(%a : !dense) maps [#i, #i] plan #plan {
  ^bb0(%p: f64):
    %r = arith.mulf %p, %x : f64
    sched.yield %r : f64
  }
  // CHECK: sched.loop {{.*}}%[[N]]
  // CHECK: memref.load %[[B]]
  // CHECK: arith.mulf %{{.*}}, %[[Y]]
  // CHECK: memref.store %{{.*}}, %[[B]]
  sched.kernel [%n] reductions 0 ins(%b : !dense) outs(%b : !dense) maps [#i, #i] plan #plan {
  ^bb0(%p: f64):
    %r = arith.mulf %p, %y : f64
    sched.yield %r : f64
  }
  // CHECK: memref.load %[[A]]
  // CHECK: memref.store %{{.*}}, %[[B]]
  sched.kernel [%n] reductions 0 ins(%a : !dense) outs(%b : !dense) maps [#i, #i] plan #plan {
  ^bb0(%p: f64):
    %r = arith.mulf %p, %y : f64
    sched.yield %r : f64
  }
  // CHECK: memref.load %[[C]]{{.*}} strided<[2]>
  sched.kernel [%n] reductions 0 ins(%c : !spaced) outs(%b : !dense) maps [#i, #i] plan #plan {
  ^bb0(%p: f64):
    %r = arith.mulf %p, %y : f64
    sched.yield %r : f64
  }
  return
}
