// RUN: loopgrad-opt %s | loopgrad-opt | FileCheck %s

!tile = memref<256xf32, #npu.space<ub>>

// CHECK: npu.program @stream on vector cores 48 capacities {ub = 4096 : i64}
npu.program @stream on vector cores 48 capacities {ub = 4096} {
^bb0(%word: i64):
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %address = arith.index_cast %word : i64 to index
  // CHECK: npu.core
  %number, %count = npu.core
  npu.section {
    %turn = npu.turn
    // CHECK: npu.buffer turn %{{.*}} at 1024 : memref<256xf32, #npu.space<ub>>
    %x = npu.buffer turn %turn at 1024 : !tile
    // CHECK: npu.dma {{.*}} size %c1, %c64 of f32
    npu.dma %address[%c0, %c64, %c1] to %x[%c0, %c64, %c1] size %c1, %c64 of f32 : index, !tile
    // CHECK: npu.set_flag mte2 to vector
    npu.set_flag mte2 to vector, %turn
    npu.wait_flag mte2 to vector, %turn
    // CHECK: npu.vector "math.exp"{{.*}} strides [64, 1, 64, 1]
    npu.vector "math.exp" (%x) into %x size %c1, %c64 strides [64, 1, 64, 1] : (!tile) -> !tile
    // CHECK: npu.barrier
    npu.barrier
  }
}
