// RUN: loopgrad-opt %s --mlir-print-op-generic | loopgrad-opt | loopgrad-opt --mlir-print-local-scope | FileCheck %s

#rows = affine_map<(i, j) -> (i)>
#all = affine_map<(i, j) -> (i, j)>
#plan = #sched.plan<order = [0, 1], tiles = [16, 0], unroll = [1, 4], vector = 1, lanes = 8,
                    parallel = [0], stage = [0]>

// CHECK-LABEL: @on_tensors
// CHECK: sched.kernel {{ ?}}[%arg1, 8] reductions 1 ins(%arg0 : tensor<?x8xf32>) maps [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>] {
// CHECK-NEXT: ^bb0(%[[E:.*]]: f32):
// CHECK-NEXT: %[[R:.*]] = sched.reduce max %[[E]] from %arg2 : f32
// CHECK-NEXT: sched.yield %[[R]] : f32
// CHECK-NEXT: } -> tensor<?xf32>
func.func @on_tensors(%a: tensor<?x8xf32>, %n: index, %low: f32) -> tensor<?xf32> {
  %0 = sched.kernel [%n, 8] reductions 1 ins(%a : tensor<?x8xf32>) maps [#all, #rows] {
  ^bb0(%e: f32):
    %r = sched.reduce max %e from %low : f32
    sched.yield %r : f32
  } -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: @on_buffers
// CHECK: ins(%arg0 : memref<32xf32>) outs(%arg1 : memref<32x8xindex>)
// CHECK-SAME: plan #sched.plan<order = [0, 1], tiles = [16, 0], unroll = [1, 4], vector = 1, lanes = 8, parallel = [0], stage = [0]> {
// CHECK: sched.index 1
func.func @on_buffers(%a: memref<32xf32>, %out: memref<32x8xindex>) {
  sched.kernel [32, 8] reductions 0 ins(%a : memref<32xf32>) outs(%out : memref<32x8xindex>)
      maps [#rows, #all] plan #plan {
  ^bb0(%e: f32):
    %j = sched.index 1
    sched.yield %j : index
  }
  return
}

// CHECK-LABEL: @nest
// CHECK: sched.nest plan #sched.plan<
// CHECK-NEXT: sched.loop parallel %{{.*}} = %arg1 to %arg2 step 16 {
// CHECK-NEXT: sched.stage : memref<16xf32> {
// CHECK: sched.loop vector lanes 8 unroll 4 %{{.*}} = %arg1 to %arg2 step 1 reduce(add %{{.*}} = %arg3 : f32, or %{{.*}} = %arg4 : i1) {
// CHECK: } {note = "kept"}
func.func @nest(%a: memref<?xf32>, %c0: index, %n: index, %zero: f32, %no: i1) {
  sched.nest plan #plan {
    sched.loop parallel %i = %c0 to %n step 16 {
      %panel = sched.stage : memref<16xf32> {
      ^bb0(%buffer: memref<16xf32>):
        sched.yield
      }
      %r:2 = sched.loop vector lanes 8 unroll 4 %k = %c0 to %n step 1
          reduce(add %sum = %zero : f32, or %any = %no : i1) {
        %x = memref.load %a[%k] : memref<?xf32>
        %next = arith.addf %sum, %x : f32
        sched.yield %next, %any : f32, i1
      } {note = "kept"}
      sched.yield
    }
  }
  return
}

// CHECK-LABEL: @profile
// CHECK-NEXT: sched.clock
// CHECK-NEXT: sched.count_kernel 1 "?x8 reduced" flops %arg0
// CHECK-NEXT: sched.count_kernel 1 "?x8 reduced" extent %arg0 dimension 0
// CHECK-NEXT: sched.count_residual recomputed bytes %arg0 of tensor<?xf64>
// CHECK-NEXT: sched.journal %arg1 starts [%arg0] counts [%arg0] steps [%arg0] {checked}
func.func @profile(%n: index, %a: memref<8xf32>) {
  %now = sched.clock
  sched.count_kernel 1 "?x8 reduced" flops %n
  sched.count_kernel 1 "?x8 reduced" extent %n dimension 0
  sched.count_residual recomputed bytes %n of tensor<?xf64>
  sched.journal %a starts [%n] counts [%n] steps [%n] {checked} : memref<8xf32>
  return
}

// A keyword may be in quotes.
// CHECK-LABEL: @quoted
// CHECK: sched.loop serial {{.*}} reduce(min %
func.func @quoted(%n: index, %x: f32) {
  sched.nest {
    %least = sched.loop "serial" %i = %n to %n step 1 reduce("min" %so_far = %x : f32) {
      sched.yield %so_far : f32
    }
  }
  return
}
