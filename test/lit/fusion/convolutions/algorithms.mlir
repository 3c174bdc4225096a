// RUN: loopgrad-opt %s --differentiate=func=energy --gather-taps='choices="gather-taps: 1"' \
// RUN:   | FileCheck %s --check-prefix=GATHER
// RUN: loopgrad-opt %s --differentiate=func=energy --gather-taps='choices="all: none"' \
// RUN:   | FileCheck %s --check-prefix=LOOP
// RUN: loopgrad-opt %s --fuse --use-winograd='choices="winograd: 16"' \
// RUN:   | FileCheck %s --check-prefix=WINOGRAD
// RUN: loopgrad-opt %s --fuse --use-winograd | FileCheck %s --check-prefix=UNTUNED

// The cotangent gets margins of two zeros, and no loop over the taps is left.
// GATHER-LABEL: func.func @energy_grad
// GATHER-NOT: scf.for
// GATHER: tensor.insert_slice {{.*}}[0, 2, 2, 0] {{.*}} into tensor<4x36x36x64xf32>
// GATHER-NOT: scf.for

// LOOP-LABEL: func.func @energy_grad
// LOOP-COUNT-2: scf.for

// A block is one row of 16 tiles, and has 16 matrix products.
// WINOGRAD: diff.invoke @[[LAYER:[a-z.0-9]+]]
// WINOGRAD: func.func private @[[LAYER]]
// WINOGRAD: scf.if
// WINOGRAD: } else {
// WINOGRAD: scf.for
// WINOGRAD: tensor<16x16x64xf32>
// WINOGRAD: loop.threads

// UNTUNED-NOT: diff.invoke
module attributes {diff.detects_nan} {
  func.func @energy(%x: tensor<4x34x34x64xf32>, %w: tensor<3x3x64x64xf32>) -> f32 {
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0.0 : f32
    %zeros = tensor.splat %zero : tensor<4x32x32x64xf32>
    %y = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<4x34x34x64xf32>, tensor<3x3x64x64xf32>)
        outs(%zeros : tensor<4x32x32x64xf32>) -> tensor<4x32x32x64xf32>
    %first = tensor.extract %y[%c0, %c0, %c0, %c0] : tensor<4x32x32x64xf32>
    return %first : f32
  }
}
