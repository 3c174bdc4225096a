// RUN: loopgrad-opt %s --cse | FileCheck %s

// CHECK-LABEL: @two_tapes_stay_two
// CHECK-COUNT-2: = diff.tape
func.func @two_tapes_stay_two() -> (!diff.tape<f64>, !diff.tape<f64>) {
  %a = diff.tape : !diff.tape<f64>
  %b = diff.tape : !diff.tape<f64>
  return %a, %b : !diff.tape<f64>, !diff.tape<f64>
}

// CHECK-LABEL: @an_unused_tape_goes
// CHECK-NEXT: return
func.func @an_unused_tape_goes() {
  %a = diff.tape : !diff.tape<f64>
  return
}

func.func private @checked(%x: f64) -> f64 {
  return %x : f64
}

// CHECK-LABEL: @a_call_may_have_checks
// CHECK-NEXT: diff.checkpoint @checked(%arg0) :
// CHECK-NEXT: return
func.func @a_call_may_have_checks(%x: f64) {
  %kept = diff.checkpoint @checked(%x) : (f64) -> f64
  %gone = diff.checkpoint @checked(%x) {diff.repeated} : (f64) -> f64
  return
}

// CHECK-LABEL: @each_restore_takes_the_next_value
// CHECK-COUNT-2: diff.restore
func.func @each_restore_takes_the_next_value(%b: !diff.budget) -> f64 {
  %skipped = diff.restore %b : f64
  %x = diff.restore %b : f64
  return %x : f64
}
