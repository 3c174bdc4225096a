// A part that fails does not stop the later ones, but it sets the exit status.
// RUN: not loopgrad-opt %s --split-input-file --normalize 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=ERROR < %t
// RUN: loopgrad-opt %s --split-input-file --normalize --verify-diagnostics

// CHECK: @first
func.func @first() {
  return
}

// -----

// ERROR: error: the type f80 is not supported
// expected-error @+1 {{the type f80 is not supported}}
func.func @second(%x: f80) {
  return
}

// -----

// CHECK-NOT: @second
// CHECK: @third
func.func @third() {
  return
}
