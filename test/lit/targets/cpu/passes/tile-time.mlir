// RUN: loopgrad-opt %s --tile-time='choices="time-tiles: 4,65536"' | FileCheck %s
// RUN: loopgrad-opt %s --tile-time | FileCheck %s --check-prefix=CHOSEN
// RUN: loopgrad-opt %s --tile-time='choices="all: none"' | FileCheck %s --check-prefix=OFF
// RUN: loopgrad-opt %s --tile-time='choices="time-tiles: 4,65536"' --choose-plans --apply-plans --lower-to-cpu | FileCheck %s --check-prefix=LOWERED

// OFF-NOT: loop.tiled
// OFF-NOT: loop.deferred

#own = affine_map<(i, j) -> (i, j)>
#below = affine_map<(i, j) -> (i + 2, j)>
#total = affine_map<(i, j) -> ()>
!grid = memref<4096x4096xf32>
!inner = memref<4094x4096xf32, strided<[4096, 1], offset: 4096>>

// A row of the result takes three of the input. The source waits in a cell for its row.
// CHECK-LABEL: func @stencil
// CHECK:       scf.for {{.*}} iter_args(%[[U:.*]] = %arg0, %[[V:.*]] = %arg1)
// CHECK:         scf.for %[[I:.*]] = %c0{{.*}} to %c4094
// CHECK:           memref.subview %[[U]][%[[I]], 0] [1, 4096] [1, 1] {loop.part = array<i64: 0, 1, 1>}
// CHECK:           memref.subview %[[U]][%[[I]], 0] [3, 4096] [1, 1] {loop.part = array<i64: 0, 1, 3>}
// CHECK:           sched.kernel [1, 4096]
// CHECK:         } {loop.deferred}
// CHECK:         %[[CELL:.*]] = memref.alloc() : memref<f32>
// CHECK:         memref.copy %{{.*}}, %[[CELL]] {loop.deferred}
// CHECK:         scf.for
// CHECK-NEXT:      memref.load %[[CELL]][]
// CHECK-NEXT:      arith.addf
// CHECK-NEXT:      memref.store
// CHECK-NEXT:    } {loop.deferred}
// CHECK:         memref.dealloc %[[CELL]]
// CHECK:       } {loop.tiled = array<i64: 4, 65536>}
// CHOSEN-LABEL: func @stencil
// CHOSEN:       loop.tiled
// LOWERED-LABEL: func.func @stencil
// LOWERED:       call @loopgrad.beginTiles
// LOWERED:       scf.for
// LOWERED:         call @loopgrad.beginStep
// LOWERED:         call @loopgrad.defer(
// LOWERED:         call @loopgrad.obtain
// LOWERED:         call @loopgrad.deferCopy
// LOWERED:         call @loopgrad.defer(
// LOWERED:         call @loopgrad.retire
// LOWERED:       call @loopgrad.flush
func.func @stencil(%a: !grid, %b: !grid, %n: index, %at: index, %source: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last:2 = scf.for %t = %c0 to %n step %c1 iter_args(%u = %a, %v = %b) -> (!grid, !grid) {
    %inner = memref.subview %v[1, 0] [4094, 4096] [1, 1] : !grid to !inner
    sched.kernel [4094, 4096] reductions 0 ins(%u, %u : !grid, !grid) outs(%inner : !inner)
        maps [#own, #below, #own] {
    ^bb0(%x: f32, %y: f32):
      %sum = arith.addf %x, %y : f32
      sched.yield %sum : f32
    }
    %old = memref.load %v[%at, %at] : !grid
    %new = arith.addf %old, %source : f32
    memref.store %new, %v[%at, %at] : !grid
    scf.yield %v, %u : !grid, !grid
  }
  return
}

// A sum over all rows has a partial result for each, and the running total lives in memory.
// CHECK-LABEL: func @loss
// CHECK:       %[[TOTAL:.*]] = memref.alloc() : memref<f32>
// CHECK:         %[[PARTS:.*]] = memref.alloc() : memref<4096xf32>
// CHECK:           memref.subview %[[PARTS]]
// CHECK:           sched.kernel [1, 4096] reductions 2
// CHECK:           sched.kernel [4096] reductions 1 ins(%[[PARTS]]
// CHECK:           memref.store %{{.*}}, %[[TOTAL]][]
// CHECK:       } {loop.tiled
// CHECK-NEXT:  %[[RESULT:.*]] = memref.load %[[TOTAL]][]
// CHECK:       return %[[RESULT]]
func.func @loss(%u: !grid, %n: index) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %slot = memref.alloca() : memref<f32>
  %last = scf.for %t = %c0 to %n step %c1 iter_args(%loss = %zero) -> f32 {
    sched.kernel [4096, 4096] reductions 0 ins(%u : !grid) outs(%u : !grid) maps [#own, #own] {
    ^bb0(%x: f32):
      %square = arith.mulf %x, %x : f32
      sched.yield %square : f32
    }
    sched.kernel [4096, 4096] reductions 2 ins(%u : !grid) outs(%slot : memref<f32>)
        maps [#own, #total] {
    ^bb0(%x: f32):
      %sum = sched.reduce add %x from %zero : f32
      sched.yield %sum : f32
    }
    %term = memref.load %slot[] : memref<f32>
    %next = arith.addf %loss, %term : f32
    scf.yield %next : f32
  }
  return %last : f32
}

// An array that the cache holds anyway is left alone.
// CHOSEN-LABEL: func @small
// CHOSEN-NOT:   loop.tiled
func.func @small(%u: memref<64x64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %t = %c0 to %n step %c1 {
    sched.kernel [64, 64] reductions 0 ins(%u : memref<64x64xf32>) outs(%u : memref<64x64xf32>)
        maps [#own, #own] {
    ^bb0(%x: f32):
      %square = arith.mulf %x, %x : f32
      sched.yield %square : f32
    }
  }
  return
}
