// RUN: loopgrad-opt %s --expand-fft | FileCheck %s --implicit-check-not=diff.fft

// Both directions call one function.
// CHECK-LABEL: @there_and_back
// CHECK: diff.invoke @[[SHARED:fft\.[0-9]+]](
// CHECK: diff.invoke @[[SHARED]](
// CHECK: func.func private @[[SHARED]](%{{.*}}: tensor<1x12x32xf64>
// CHECK-COUNT-2: sched.kernel
// CHECK-NOT: sched.kernel
func.func @there_and_back(%re: tensor<12x32xf64>, %im: tensor<12x32xf64>)
    -> (tensor<12x32xf64>, tensor<12x32xf64>) {
  %a, %b = diff.fft %re, %im axis 0
      : (tensor<12x32xf64>, tensor<12x32xf64>) -> (tensor<12x32xf64>, tensor<12x32xf64>)
  %d, %c = diff.fft %b, %a axis 0
      : (tensor<12x32xf64>, tensor<12x32xf64>) -> (tensor<12x32xf64>, tensor<12x32xf64>)
  return %c, %d : tensor<12x32xf64>, tensor<12x32xf64>
}
