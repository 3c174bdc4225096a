// A file, with its pass as a flag. What a pass prints stays out of the IR.
// RUN: loopgrad-opt %s --load-passes=%S/Inputs/samples.py --show-options --list-ops --add-poison \
// RUN:   --show-options="label=a count=-3 scale=0.5 loud=true" 2> %t \
// RUN:   | FileCheck %s --implicit-check-not=options: --implicit-check-not=math.exp
// RUN: FileCheck %s --check-prefix=PRINTED < %t
// CHECK: ub.poison : f64
// PRINTED: options: 'none' 1 2.0 False
// PRINTED-NEXT: found: math.exp scf.yield scf.yield scf.if
// PRINTED-NEXT: options: 'a' -3 0.5 True

// A module, with its pass in a pipeline among ours and upstream's.
// RUN: env PYTHONPATH=%S/Inputs loopgrad-opt %s --load-passes samples \
// RUN:   --pass-pipeline='builtin.module(differentiate{func=f},add-poison,cse)' \
// RUN:   | FileCheck %s --check-prefix=MIXED --implicit-check-not=math.exp
// MIXED: @f_grad
// MIXED: ub.poison

// RUN: loopgrad-opt --load-passes=%S/Inputs/samples.py --help | FileCheck %s --check-prefix=HELP
// HELP: --load-passes=SOURCE
// HELP: --show-options Print the options.
// HELP-NEXT: label=none Any text
// HELP-NEXT: count=1 A whole number
// HELP-NEXT: scale=2
// HELP-NEXT: loud=false A flag

func.func @f(%x: f64, %c: i1) -> f64 {
  %0 = scf.if %c -> f64 {
    %1 = math.exp %x : f64
    scf.yield %1 : f64
  } else {
    scf.yield %x : f64
  }
  return %0 : f64
}
