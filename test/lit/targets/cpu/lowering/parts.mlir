// RUN: loopgrad-opt %s --fuse --plan-buffers %{choose-plans} --apply-plans \
// RUN:   --lower-to-cpu="target=avx2 parts=true" | FileCheck %s --implicit-check-not=sched.

// The checks stay on the outer module, and the first part has the function.
// CHECK: module attributes {loopgrad.checks
// CHECK-NEXT: module {
// CHECK: func.func @f(%{{.*}}: !llvm.ptr
func.func @f(%x: tensor<4096xf32>) -> tensor<4096xf32> {
  %y = math.exp %x : tensor<4096xf32>
  return %y : tensor<4096xf32>
}
