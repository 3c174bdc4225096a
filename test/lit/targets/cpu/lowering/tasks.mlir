// RUN: loopgrad-opt %s --lower-to-cpu=target=avx2 | FileCheck %s

// CHECK-LABEL: func.func @rows
// CHECK-NOT: scf.for
// CHECK: constant @[[TASK:loopgrad.task.[0-9]+]]
// CHECK: call @loopgrad.runTasks

// The task has a call of its own, through which it allocates and fails.
// CHECK: func.func private @[[TASK]](%[[CALL:.*]]: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: i64)
// CHECK: call @loopgrad.fail(%[[CALL]]
// CHECK: call @loopgrad.allocate(%[[CALL]]
// CHECK: call @loopgrad.release(%[[CALL]]
func.func @rows(%out: memref<?x?xf64>, %first: index, %end: index, %step: index, %is_valid: i1) {
  %c1 = arith.constant 1 : index
  scf.for %i = %first to %end step %step {
    cf.assert %is_valid, "ValueError: no"
    %n = memref.dim %out, %c1 : memref<?x?xf64>
    %own = memref.alloc(%n) : memref<?xf64>
    %x = memref.load %own[%i] : memref<?xf64>
    memref.store %x, %out[%i, %i] : memref<?x?xf64>
    memref.dealloc %own : memref<?xf64>
  } {loop.threads}
  return
}
