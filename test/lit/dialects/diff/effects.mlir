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
