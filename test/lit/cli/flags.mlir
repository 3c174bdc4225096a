// A file or standard input, and -o.
// RUN: loopgrad-opt %s -o %t && FileCheck %s --check-prefix=SAME < %t
// RUN: loopgrad-opt < %s | FileCheck %s --check-prefix=SAME
// RUN: loopgrad-opt %s --emit-bytecode | loopgrad-opt - | FileCheck %s --check-prefix=SAME
// SAME: func.func private @square
// SAME: call @square

// Our passes and upstream's run in the order given.
// RUN: loopgrad-opt %s --normalize --symbol-dce | FileCheck %s --check-prefix=GONE
// RUN: loopgrad-opt %s --symbol-dce --normalize | FileCheck %s --check-prefix=KEPT
// RUN: loopgrad-opt %s --pass-pipeline='builtin.module(differentiate{func=f wrt=0},func.func(cse),symbol-dce)' \
// RUN:   | FileCheck %s --check-prefixes=GONE,GRAD --implicit-check-not=@square
// GONE-NOT: @square
// GRAD: @f_grad
// KEPT: func.func private @square

// RUN: loopgrad-opt %s --normalize --cse --mlir-print-ir-after-all --mlir-timing -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TRACE
// TRACE: IR Dump After normalize
// TRACE: IR Dump After CSE
// TRACE: Execution time report
// TRACE: %) normalize
// TRACE: %) CSE

// RUN: loopgrad-opt --help | FileCheck %s --check-prefix=HELP
// HELP: --differentiate Expand `diff.grad`
// HELP-NEXT: func= A function to add the gradient of
// HELP-NEXT: wrt=0
// HELP: Available Dialects: {{.*}} diff, {{.*}} sched,
// HELP: --canonicalize

// RUN: loopgrad-opt --show-dialects | FileCheck %s --check-prefix=DIALECTS
// DIALECTS: ,diff,

func.func private @square(%x: f64) -> f64 {
  %0 = arith.mulf %x, %x : f64
  return %0 : f64
}

func.func @f(%x: f64) -> f64 {
  %0 = call @square(%x) : (f64) -> f64
  return %0 : f64
}
