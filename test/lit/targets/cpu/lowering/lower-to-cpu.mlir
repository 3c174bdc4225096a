// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics %{lower-to-cpu} | FileCheck %s --implicit-check-not=sched.

// CHECK-LABEL: func.func @vector_loop(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr)
// CHECK: scf.for
// CHECK: arith.negf %{{.*}} : vector<8xf32>
func.func @vector_loop(%a: memref<?xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  sched.nest {
    sched.loop vector lanes 8 %i = %c0 to %n step 1 {
      %x = memref.load %a[%i] : memref<?xf32>
      %y = arith.negf %x : f32
      memref.store %y, %a[%i] : memref<?xf32>
      sched.yield
    }
  }
  return
}

// -----

// The checks are listed for the runtime, which raises them by number.
// CHECK: "ValueError: not so"
// CHECK: loopgrad.checks = {checked = [
// CHECK-NOT: cf.assert
func.func @checked(%holds: i1) {
  cf.assert %holds, "ValueError: not so"
  return
}

// -----

// expected-error @+1 {{run --plan-buffers first}}
func.func @on_tensors(%a: tensor<4xf64>) {
  return
}
