// RUN: loopgrad-opt %s --mlir-print-op-generic | loopgrad-opt | loopgrad-opt | FileCheck %s

// CHECK-LABEL: @task0
// CHECK-SAME: device.task = #device.task_kind<single>
func.func private @task0(%word: i64) attributes {device.task = #device.task_kind<single>} {
  %address = arith.index_cast %word : i64 to index
  %holds = arith.constant true
  // CHECK: device.view %{{.*}}[%{{.*}}] alignment 16 : memref<?x8xf32, strided<[?, 1]>>
  %a = device.view %address [%address] alignment 16 : memref<?x8xf32, strided<[?, 1]>>
  // CHECK: device.load %{{.*}} : f32
  %x = device.load %address : f32
  // CHECK: device.store %{{.*}}, %{{.*}} : f32
  device.store %x, %address : f32
  // CHECK: device.check %{{.*}}, 3 notes(%{{.*}})
  device.check %holds, 3 notes(%address)
  // CHECK: device.stop
  device.stop
  return
}

// CHECK-LABEL: @host
func.func @host(%n: index, %word: i64) {
  // CHECK: %[[ADDRESS:.*]] = device.allocate %arg0, %arg0
  %address = device.allocate %n, %n
  // CHECK: device.release %[[ADDRESS]]
  device.release %address
  // CHECK: device.area constants
  %constants = device.area constants
  // CHECK: device.tape 2
  %start, %end = device.tape 2
  // CHECK: device.launch @task0 tiles %arg0(%arg1)
  device.launch @task0 tiles %n (%word)
  // CHECK: device.launch @tasks::@task1 tiles %arg0(%arg1)
  device.launch @tasks::@task1 tiles %n (%word)
  // CHECK: device.launch @task2 tiles %arg0()
  device.launch @task2 tiles %n ()
  // CHECK: %{{.*}}:2 = device.fetch [64, 72]
  %first, %second = device.fetch [64, 72]
  // CHECK: device.fetch []
  device.fetch []
  // CHECK: %[[NOW:.*]] = device.clock
  %now = device.clock
  // CHECK: device.count 2, %[[NOW]]
  device.count 2, %now
  // CHECK: device.foreign 4(%arg0) : (index) -> i32
  %info = device.foreign 4 (%n) : (index) -> i32
  // CHECK: device.fail 3 notes(%arg0)
  device.fail 3 notes(%n)
  return
}

// CHECK-LABEL: @budgets
func.func @budgets(%n: index, %small: i32) {
  // CHECK: %[[B:.*]] = device.budget {alone, check = 0 : i64, memory = 65536 : i64, parents = array<i64: -1, 0>,
  %b = device.budget {check = 0, memory = 65536, shares = 1, segment = 4096, alone,
                      parents = array<i64: -1, 0>}
  // CHECK: device.budget.enter %[[B]] loop 0(%arg0, %arg0, %arg0)
  %saves = device.budget.enter %b loop 0 (%n, %n, %n)
  // CHECK: device.budget.task %[[B]]
  %save, %first, %last, %taping = device.budget.task %b
  // CHECK: device.budget.report %[[B]] loop 1(%arg0, %{{.*}}, %arg0, %arg0, %arg0)
  %more = device.budget.report %b loop 1 (%n, %saves, %n, %n, %n)
  // CHECK: device.budget.rewind %[[B]] loop 0
  %replays = device.budget.rewind %b loop 0
  // CHECK: device.budget.save %[[B]], %arg0
  %address = device.budget.save %b, %n
  // CHECK: device.budget.save_integer %[[B]], %arg1 : i32
  device.budget.save_integer %b, %small : i32
  // CHECK: device.budget.restore %[[B]] : i32
  %again = device.budget.restore %b : i32
  return
}

gpu.module @tasks {
  gpu.func @task1(%heap: memref<?xi8>, %word: i64) kernel {
    gpu.return
  }
}

npu.program @task2 on vector cores 1 capacities {} {
  npu.barrier
}
