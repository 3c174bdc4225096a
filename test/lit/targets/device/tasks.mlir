// RUN: loopgrad-opt %s --split-input-file %{gpu-placed} | FileCheck %s --check-prefix=PLACED
// RUN: loopgrad-opt %s --split-input-file %{gpu-placed} %{gpu-tasks} | FileCheck %s
// RUN: loopgrad-opt %s --split-input-file %{gpu-placed} --time-kernels --lower-counters \
// RUN:   | FileCheck %s --check-prefix=COUNTED

// A loop of small steps is one task.
// PLACED-LABEL: func.func @small(%arg0: index, %arg1: index) -> index
// PLACED: device.area stack
// PLACED: device.view
// PLACED: } {device.resident}
// CHECK-LABEL: func.func @small
// CHECK-NOT: scf.for
// CHECK: device.launch @task0
// CHECK-NOT: device.launch
// CHECK: func.func private @task0{{.*}}device.task = #device.task_kind<single>
// CHECK: scf.for
// COUNTED-LABEL: func.func @small
// COUNTED: device.clock
// COUNTED: scf.for
// COUNTED-NOT: device.{{clock|count}}
// COUNTED: device.store
// COUNTED: device.resident
func.func @small(%x: tensor<64xf32>, %n: index) -> tensor<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> tensor<64xf32> {
    %b = math.sin %a : tensor<64xf32>
    scf.yield %b : tensor<64xf32>
  }
  return %y : tensor<64xf32>
}

// -----

// The host drives a loop of large steps, and fetches its flag.
// PLACED-LABEL: func.func @large
// PLACED-NOT: device.resident
// CHECK-LABEL: func.func @large
// CHECK: scf.while
// CHECK: device.launch @task{{.}} tiles %c1024
// CHECK: device.fetch
// CHECK-NOT: device.{{fetch|allocate|release|area|fail}}
// CHECK: scf.condition
func.func @large(%x: tensor<1048576xf32>, %limit: f32) -> tensor<1048576xf32> {
  %c0 = arith.constant 0 : index
  %y = scf.while (%a = %x) : (tensor<1048576xf32>) -> tensor<1048576xf32> {
    %b = math.sin %a : tensor<1048576xf32>
    %first = tensor.extract %b[%c0] : tensor<1048576xf32>
    %more = arith.cmpf ogt, %first, %limit : f32
    scf.condition(%more) %b : tensor<1048576xf32>
  } do {
  ^bb0(%a: tensor<1048576xf32>):
    scf.yield %a : tensor<1048576xf32>
  }
  return %y : tensor<1048576xf32>
}
