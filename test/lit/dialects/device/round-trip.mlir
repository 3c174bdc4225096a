// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics | loopgrad-opt --split-input-file | FileCheck %s

func.func @all(%size: index, %holds: i1, %word: i64) {
  // CHECK: device.service "allocate"(%{{.*}}) : (index) -> index
  %address = device.service "allocate"(%size) : (index) -> index
  // CHECK: device.view %{{.*}}[%{{.*}}] alignment 16 : memref<?x8xf32, strided<[?, 1]>>
  %a = device.view %address [%size] alignment 16 : memref<?x8xf32, strided<[?, 1]>>
  // CHECK: device.load %{{.*}} : f32
  %x = device.load %address : f32
  // CHECK: device.store %{{.*}}, %{{.*}} : f32
  device.store %x, %address : f32
  // CHECK: device.check %{{.*}}, 3 notes(%{{.*}})
  device.check %holds, 3 notes(%size)
  // CHECK: device.launch "task0" tiles %{{.*}}(%{{.*}})
  device.launch "task0" tiles %size (%word)
  // CHECK: device.stop
  device.stop
  return
}

// -----

func.func @strides(%address: index) {
  // expected-error @+1 {{an operand for each dynamic stride}}
  %a = device.view %address alignment 4 : memref<4x8xf32, strided<[?, 1]>>
  return
}
