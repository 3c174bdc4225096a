// RUN: not loopgrad-opt %s --check-types=target=npu 2>&1 | FileCheck %s
// RUN: loopgrad-opt %s --check-types=target=sm_80

// CHECK: npu-910b has no arrays of float64
func.func @wide(%x: tensor<4xf64>) -> tensor<4xf64> {
  return %x : tensor<4xf64>
}
