// RUN: loopgrad-opt %s --choose-layouts --fuse | FileCheck %s
// RUN: loopgrad-opt %s --choose-layouts='choices="layout: none"' --fuse \
// RUN:   | FileCheck %s --check-prefix=KEPT

// The exponential is read twice, so it is stored. It gets the order of the argument and the results.
// CHECK-LABEL: @between
// CHECK-NOT: tensor<256x128xf32>
// KEPT: tensor<256x128xf32>
func.func @between(%x: tensor<128x256xf32>) -> (tensor<128x256xf32>, tensor<128x256xf32>) {
  %wide = tensor.empty() : tensor<128x256xf32>
  %tall = tensor.empty() : tensor<256x128xf32>
  %t = linalg.transpose ins(%x : tensor<128x256xf32>) outs(%tall : tensor<256x128xf32>)
      permutation = [1, 0]
  %0 = math.exp %t : tensor<256x128xf32>
  %1 = arith.mulf %0, %t : tensor<256x128xf32>
  %2 = linalg.transpose ins(%0 : tensor<256x128xf32>) outs(%wide : tensor<128x256xf32>)
      permutation = [1, 0]
  %3 = linalg.transpose ins(%1 : tensor<256x128xf32>) outs(%wide : tensor<128x256xf32>)
      permutation = [1, 0]
  return %2, %3 : tensor<128x256xf32>, tensor<128x256xf32>
}
