// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics

npu.program @p on vector cores 1 capacities {ub = 2048} {
  %turn = npu.turn
  // expected-error @+1 {{overflows ub: it ends at byte 2080 of 2048}}
  %x = npu.buffer turn %turn at 32 : memref<256xf32, #npu.space<ub>>
}

// -----

npu.program @p on cube cores 1 capacities {l0a = 65536} {
  // expected-error @+1 {{is misaligned: addresses in l0a are multiples of 512}}
  %x = npu.buffer at 32 : memref<256xf16, #npu.space<l0a>>
}

// -----

npu.program @p on cube cores 1 capacities {l1 = 65536} {
  // expected-error @+1 {{is in ub, which this core does not have}}
  %x = npu.buffer : memref<8xf16, #npu.space<ub>>
}

// -----

npu.program @p on vector cores 1 capacities {ub = 2048} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %x = npu.buffer : memref<8xf32, #npu.space<ub>>
  // expected-error @+1 {{overflows a buffer of 8 elements in ub}}
  npu.dma %c0[%c0, %c0, %c1] to %x[%c0, %c0, %c1] size %c1, %c9 of f32 : index, memref<8xf32, #npu.space<ub>>
}

// -----

npu.program @p on cube cores 1 capacities {l0a = 4096, l0b = 4096, l0c = 4096} {
  %c8 = arith.constant 8 : index
  %true = arith.constant true
  %a = npu.buffer : memref<256xf16, #npu.space<l0a>>
  %b = npu.buffer : memref<256xf16, #npu.space<l0b>>
  %c = npu.buffer : memref<256xf32, #npu.space<l0c>>
  // expected-error @+1 {{needs sizes that are multiples of 16}}
  npu.cube %a, %b into %c size %c8, %c8, %c8 accumulate %true : memref<256xf16, #npu.space<l0a>>, memref<256xf16, #npu.space<l0b>>, memref<256xf32, #npu.space<l0c>>
}

// -----

npu.program @p on vector cores 1 capacities {} {
  %c8 = arith.constant 8 : index
  // expected-error @+1 {{needs an id from 0 to 7}}
  npu.set_flag mte2 to vector, %c8
}

// -----

npu.program @p on vector cores 1 capacities {ub = 2048} {
  %c1 = arith.constant 1 : index
  // expected-error @+1 {{for a pipe, got: mte4}}
  npu.wait_flag mte4 to vector, %c1
}

// -----

npu.program @p on vector cores 1 capacities {ub = 2048} {
  %c1 = arith.constant 1 : index
  // expected-error @+1 {{must be between two pipes}}
  npu.set_flag cube to cube, %c1
}

// -----

npu.program @p on vector cores 1 capacities {ub = 2048} {
  %c1 = arith.constant 1 : index
  %x = npu.buffer : memref<8xf32, #npu.space<ub>>
  // expected-error @+1 {{has the unknown function 'math.gamma'}}
  npu.vector "math.gamma" (%x) into %x size %c1, %c1 strides [0, 1, 0, 1] : (memref<8xf32, #npu.space<ub>>) -> memref<8xf32, #npu.space<ub>>
}

// -----

npu.program @p on vector cores 1 capacities {ub = 2048} {
  %c1 = arith.constant 1 : index
  %x = npu.buffer : memref<8xf32, #npu.space<ub>>
  // expected-error @+1 {{has no pipe from ub to ub}}
  npu.dma %x[%c1, %c1, %c1] to %x[%c1, %c1, %c1] size %c1, %c1 of f32 : memref<8xf32, #npu.space<ub>>, memref<8xf32, #npu.space<ub>>
}

// -----

// expected-error @+2 {{for a scratchpad, got: l2}}
// expected-error @+1 {{failed to parse}}
func.func private @f(memref<8xf32, #npu.space<l2>>)

// -----

// expected-error @+1 {{for a kind of core, got: scalar}}
npu.program @p on scalar cores 1 capacities {} {
}

// -----

// expected-error @+1 {{has the capacity "l2"}}
npu.program @p on cube cores 1 capacities {l2 = 64} {
^bb0(%word: i64):
}
