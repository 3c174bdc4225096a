// RUN: loopgrad-opt %s --fuse --plan-buffers --time-kernels | FileCheck %s
// RUN: loopgrad-opt %s --count-residuals | FileCheck %s --check-prefix=STORED

// CHECK-LABEL: func @f
// CHECK:       sched.count_kernel 1 "512" calls
// CHECK:       sched.clock
// CHECK:       sched.kernel
// CHECK:       sched.count_kernel 1 "512" time
// STORED:      diff.push
// STORED:      sched.count_residual stored bytes %c4096 of tensor<512xf64>
func.func @f(%x: tensor<512xf64>) -> tensor<512xf64> {
  %y = math.exp %x : tensor<512xf64>
  %t0 = diff.tape : !diff.tape<tensor<512xf64>>
  %t1 = diff.push %t0, %y : !diff.tape<tensor<512xf64>>, tensor<512xf64>
  %t2, %z = diff.pop %t1 : !diff.tape<tensor<512xf64>>
  return %z : tensor<512xf64>
}
