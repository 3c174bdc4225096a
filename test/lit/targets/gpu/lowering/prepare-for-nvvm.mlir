// RUN: loopgrad-opt %s %{gpu-placed} %{gpu-tasks} --lower-to-gpu=target=sm_80 --prepare-for-nvvm \
// RUN:   | FileCheck %s --implicit-check-not=math.sqrt

// libdevice's square root of an f32 is approximate.
// CHECK: gpu.func @task0
// CHECK: llvm.inline_asm {{.*}}"sqrt.rn.f32
func.func @root(%x: tensor<100000xf32>) -> tensor<100000xf32> {
  %y = math.sqrt %x : tensor<100000xf32>
  return %y : tensor<100000xf32>
}
