// RUN: loopgrad-opt %s --differentiate=func=steps --plan-tapes='choices="checkpoint: 64"' \
// RUN:   | FileCheck %s --check-prefix=SEGMENTS
// RUN: loopgrad-opt %s --differentiate=func=steps \
// RUN:   --plan-tapes='choices="checkpoint: none; recompute: 0"' | FileCheck %s --check-prefix=VALUES
// RUN: loopgrad-opt %s --differentiate=func=steps --plan-tapes='choices="all: none"' \
// RUN:   | FileCheck %s --check-prefix=WHOLE

// A step stores 4 KiB, so a segment has 16 steps. The first run and the replay call one function.
// SEGMENTS-LABEL: func.func @steps_grad
// SEGMENTS-COUNT-2: tensor.empty(%c16{{.*}}) : tensor<?x512xf32>
// SEGMENTS: scf.for
// SEGMENTS: diff.push
// SEGMENTS: diff.invoke @[[STEPS:[a-z.0-9]+]]
// SEGMENTS: scf.for
// SEGMENTS: scf.if
// SEGMENTS: diff.pop
// SEGMENTS: diff.invoke @[[STEPS]]
// SEGMENTS: scf.for
// SEGMENTS: func.func private @[[STEPS]]

// Only the state is stored, and the backward loop computes both functions of it again.
// VALUES-LABEL: func.func @steps_grad
// VALUES: scf.for {{.*}} -> (tensor<512xf32>, tensor<1000x512xf32>)
// VALUES: scf.for
// VALUES: math.tanh
// VALUES: math.exp

// WHOLE-LABEL: func.func @steps_grad
// WHOLE: scf.for {{.*}} -> (tensor<512xf32>, tensor<1000x512xf32>, tensor<1000x512xf32>)
// WHOLE: scf.for
// WHOLE-NOT: math.exp
func.func @steps(%x: tensor<512xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c1000 = arith.constant 1000 : index
  %last = scf.for %t = %c0 to %c1000 step %c1 iter_args(%state = %x) -> tensor<512xf32> {
    %0 = math.tanh %state : tensor<512xf32>
    %1 = math.exp %state : tensor<512xf32>
    %2 = arith.mulf %0, %1 : tensor<512xf32>
    scf.yield %2 : tensor<512xf32>
  }
  %first = tensor.extract %last[%c0] : tensor<512xf32>
  return %first : f32
}
