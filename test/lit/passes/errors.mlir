// RUN: loopgrad-opt %s --load-passes=%S/Inputs/samples.py --misbehave=how=refuse --verify-diagnostics
// RUN: not loopgrad-opt %s --load-passes=%S/Inputs/samples.py --misbehave=how=corrupt 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CORRUPT
// RUN: not loopgrad-opt %s --load-passes=%S/Inputs/samples.py --misbehave=how=other 2>&1 \
// RUN:   | FileCheck %s --check-prefix=RAISED

// RAISED: error: --misbehave failed: KeyError: 'other'
// RAISED: note: Traceback
// RAISED-NEXT: samples.py", line {{[0-9]+}}, in run

func.func @f(%x: f64) -> f64 {
  // CORRUPT: errors.mlir:[[@LINE+3]]:8: error: --misbehave left invalid IR: 'math.exp' op requires the same type
  // expected-error @+2 {{no exponentials here}}
  // expected-note @+1 {{take the logarithm}}
  %0 = math.exp %x : f64
  return %0 : f64
}
