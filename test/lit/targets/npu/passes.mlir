// RUN: loopgrad-opt %s %{npu-placed} %{npu-tasks} --lower-to-npu -o %t
// RUN: FileCheck %s --check-prefix=LOWERED --implicit-check-not=_flag < %t
// RUN: loopgrad-opt %t --split-cores | FileCheck %s --check-prefix=SPLIT --implicit-check-not=npu.shared
// RUN: loopgrad-opt %t --double-buffer | FileCheck %s --check-prefix=DOUBLED --implicit-check-not=npu.staged
// RUN: loopgrad-opt %t --insert-flags | FileCheck %s --check-prefix=FLAGS --implicit-check-not=npu.barrier
// RUN: loopgrad-opt %t --double-buffer --assign-addresses | FileCheck %s --check-prefix=PLACED

// LOWERED: npu.program @task0 on vector cores 48
// LOWERED: npu.dma
// LOWERED: npu.vector "math.exp"
// LOWERED: npu.dma
// LOWERED: } {npu.shared}
// SPLIT: %[[NUMBER:.*]], %[[COUNT:.*]] = npu.core
// SPLIT: scf.for %{{.*}} = %[[NUMBER]] to %{{.*}} step %[[COUNT]]
// DOUBLED: %[[TURN:.*]] = npu.turn
// DOUBLED-COUNT-2: npu.buffer turn %[[TURN]]
// FLAGS: scf.for
// FLAGS: npu.wait_flag vector to mte2
// FLAGS-NEXT: npu.dma
// FLAGS-NEXT: npu.set_flag mte2 to vector
// FLAGS: npu.wait_flag mte2 to vector
// FLAGS: npu.vector
// FLAGS: npu.wait_flag vector to mte3
// FLAGS-NEXT: npu.dma
// FLAGS-NEXT: npu.set_flag mte3 to vector
// PLACED: npu.buffer {{.*}} at 0 : memref<[[#SIZE:]]xf32
// PLACED: npu.buffer {{.*}} at [[#mul(SIZE, 8)]] :
func.func @stream(%x: tensor<1048576xf32>) -> tensor<1048576xf32> {
  %y = math.exp %x : tensor<1048576xf32>
  return %y : tensor<1048576xf32>
}

// 20 terms are padded to 32, with zeros.
// LOWERED: npu.program @task1 on cube cores 24
// LOWERED-COUNT-2: npu.clear
// LOWERED: npu.cube {{.*}} size %{{.*}}, %{{.*}}, %c32
func.func @product(%a: tensor<64x20xf32>, %b: tensor<20x64xf32>) -> tensor<64x64xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<64x64xf32>
  %c = linalg.fill ins(%zero : f32) outs(%empty : tensor<64x64xf32>) -> tensor<64x64xf32>
  %p = linalg.matmul ins(%a, %b : tensor<64x20xf32>, tensor<20x64xf32>) outs(%c : tensor<64x64xf32>) -> tensor<64x64xf32>
  return %p : tensor<64x64xf32>
}
