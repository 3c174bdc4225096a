// From upstream's ops to the LLVM dialect, as docs/commands.md shows.
// RUN: loopgrad-opt %s --differentiate="func=f wrt=0" --fuse --plan-buffers %{choose-plans} \
// RUN:   --apply-plans %{lower-to-cpu} --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts \
// RUN:   | FileCheck %s --implicit-check-not="{{ (arith|func|math|memref|scf|sched|vector)\.[a-z]}}"

// CHECK: llvm.func @f_grad(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr)
// CHECK: vector<8xf32>
func.func @f(%x: tensor<1000xf32>) -> f32 {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %0 = linalg.dot ins(%x, %x : tensor<1000xf32>, tensor<1000xf32>) outs(%zero : tensor<f32>) -> tensor<f32>
  %1 = tensor.extract %0[] : tensor<f32>
  return %1 : f32
}
