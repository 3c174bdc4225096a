// RUN: loopgrad-opt %s --widen-halves | FileCheck %s

// CHECK-LABEL: func.func @scalar
// CHECK: %[[WIDE:.*]] = arith.extf %arg0 : bf16 to f32
// CHECK: %[[FOUND:.*]] = math.exp %[[WIDE]] : f32
// CHECK: arith.truncf %[[FOUND]] : f32 to bf16
func.func @scalar(%x: bf16) -> bf16 {
  %y = math.exp %x : bf16
  return %y : bf16
}

// Neither a product nor the running total is rounded.
// CHECK-LABEL: func.func @dot
// CHECK: %[[TERM:.*]] = arith.mulf {{.*}} : f32
// CHECK: %[[SUM:.*]] = sched.reduce add %[[TERM]] from {{.*}} : f32
// CHECK: arith.truncf %[[SUM]] : f32 to f16
func.func @dot(%x: tensor<8xf16>, %zero: f16) -> tensor<f16> {
  %y = sched.kernel [8] reductions 1 ins(%x : tensor<8xf16>) maps [affine_map<(k) -> (k)>, affine_map<(k) -> ()>] {
  ^bb0(%p: f16):
    %square = arith.mulf %p, %p : f16
    %sum = sched.reduce add %square from %zero : f16
    sched.yield %sum : f16
  } -> tensor<f16>
  return %y : tensor<f16>
}
