// RUN: loopgrad-opt %s --fuse --plan-buffers | FileCheck %s --implicit-check-not=tensor

// CHECK-LABEL: @an_argument_is_not_written
// CHECK: %[[COPY:.*]] = memref.alloc
// CHECK: memref.store %arg1, %[[COPY]][%arg2]
// CHECK: return %[[COPY]]
func.func @an_argument_is_not_written(%a: tensor<5000xf64>, %x: f64, %i: index) -> tensor<5000xf64> {
  %0 = tensor.insert %x into %a[%i] : tensor<5000xf64>
  return %0 : tensor<5000xf64>
}

// CHECK-LABEL: @swapping_neither_allocates_nor_copies
// CHECK: scf.for
// CHECK-NOT: memref.{{alloc|copy}}
// CHECK: sched.kernel
// CHECK-NOT: {{memref.alloc|memref.copy|sched.kernel}}
// CHECK: scf.yield
// CHECK: memref.dealloc
func.func @swapping_neither_allocates_nor_copies(%a: tensor<5000xf64>, %n: index) -> tensor<5000xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0:2 = scf.for %i = %c0 to %n step %c1 iter_args(%old = %a, %now = %a)
      -> (tensor<5000xf64>, tensor<5000xf64>) {
    %next = arith.addf %old, %now : tensor<5000xf64>
    scf.yield %now, %next : tensor<5000xf64>, tensor<5000xf64>
  }
  return %0#1 : tensor<5000xf64>
}
