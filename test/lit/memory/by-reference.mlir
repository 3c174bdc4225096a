// RUN: loopgrad-opt %s --fuse --plan-buffers=by_reference=1 --place-journals | FileCheck %s --implicit-check-not=memref.alloc

// CHECK-LABEL: @the_last_write_needs_no_journal
// CHECK-NOT: sched.journal
// CHECK: memref.store %arg1, %arg0[%arg2]
// CHECK-NEXT: return{{$}}
func.func @the_last_write_needs_no_journal(%a: tensor<50000xf64>, %x: f64, %i: index) -> tensor<50000xf64>
    attributes {loopgrad.updates = [array<i64: 0, 4, 0>]} {
  %0 = tensor.insert %x into %a[%i] : tensor<50000xf64>
  return %0 : tensor<50000xf64>
}

// CHECK-LABEL: @one_journal_serves_a_loop
// CHECK: sched.journal %arg0
// CHECK: scf.for
// CHECK-NOT: sched.journal
// CHECK: memref.store %arg1, %arg0
func.func @one_journal_serves_a_loop(%a: tensor<50000xf64>, %x: f64, %n: index) -> tensor<50000xf64>
    attributes {loopgrad.updates = [array<i64: 0, 4, 0>]} {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %0 = scf.for %i = %c0 to %n step %c2 iter_args(%old = %a) -> tensor<50000xf64> {
    %new = tensor.insert %x into %old[%i] : tensor<50000xf64>
    scf.yield %new : tensor<50000xf64>
  }
  return %0 : tensor<50000xf64>
}

// CHECK-LABEL: @a_lightly_used_argument_keeps_its_strides
// CHECK-SAME: memref<512x512xf64, strided<[1, 512]>>
func.func @a_lightly_used_argument_keeps_its_strides(%a: tensor<512x512xf64>, %i: index) -> f64
    attributes {loopgrad.strides = [array<i64: 0, 1, 512>]} {
  %0 = tensor.extract %a[%i, %i] : tensor<512x512xf64>
  return %0 : f64
}
