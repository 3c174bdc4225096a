// RUN: loopgrad-opt %s --version-loops --mark-parallel-loops | FileCheck %s

// CHECK-LABEL: @from_a_run_time_start
// CHECK: %[[TEST:.*]] = arith.cmpi sge, %arg1, %c0
// CHECK: scf.if %[[TEST]]
// CHECK: loop.independent = ["disjoint"]
// CHECK: else
// CHECK: scf.for
// CHECK-NOT: loop.independent
func.func @from_a_run_time_start(%x: tensor<100xf64>, %start: index, %n: index, %y: f64) -> tensor<100xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %r = scf.for %i = %start to %n step %c1 iter_args(%out = %x) -> tensor<100xf64> {
    %negative = arith.cmpi slt, %i, %c0 : index
    %wrapped = arith.addi %i, %c100 : index
    %place = arith.select %negative, %wrapped, %i : index
    %next = tensor.insert %y into %out[%place] : tensor<100xf64>
    scf.yield %next : tensor<100xf64>
  }
  return %r : tensor<100xf64>
}
