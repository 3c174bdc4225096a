// RUN: loopgrad-opt %s --mark-parallel-loops --split-parallel-loops | FileCheck %s

// CHECK-LABEL: @a_scalar_sum
// CHECK: %[[STACK:.*]] = tensor.empty() : tensor<[[COUNT:[0-9]+]]xf64>
// CHECK: %[[PARTS:.*]] = scf.for %[[CHUNK:.*]] = %c0{{.*}} to %c[[COUNT]] {{.*}} iter_args(%[[ROWS:.*]] = %[[STACK]])
// CHECK: %[[PART:.*]] = scf.for
// CHECK: loop.independent = ["add"]
// CHECK-NEXT: tensor.insert %[[PART]] into %[[ROWS]][%[[CHUNK]]]
// CHECK: loop.threads
// CHECK: scf.for %{{.*}} iter_args(%{{.*}} = %arg1)
// CHECK-NEXT: tensor.extract %[[PARTS]]
// CHECK-NEXT: arith.addf
func.func @a_scalar_sum(%x: tensor<100000xf64>, %start: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %start) -> f64 {
    %y = tensor.extract %x[%i] : tensor<100000xf64>
    %more = arith.addf %sum, %y : f64
    scf.yield %more : f64
  }
  return %0 : f64
}

// A loop cannot be longer than the array that it reads.
// CHECK-LABEL: @little_work
// CHECK-NOT: loop.threads
func.func @little_work(%x: tensor<100xf64>, %start: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %start) -> f64 {
    %y = tensor.extract %x[%i] : tensor<100xf64>
    %more = arith.addf %sum, %y : f64
    scf.yield %more : f64
  }
  return %0 : f64
}

// CHECK-LABEL: @a_product_keeps_its_order
// CHECK-NOT: loop.threads
func.func @a_product_keeps_its_order(%x: tensor<100000xf64>, %start: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%product = %start) -> f64 {
    %y = tensor.extract %x[%i] : tensor<100000xf64>
    %more = arith.mulf %product, %y : f64
    scf.yield %more : f64
  }
  return %0 : f64
}

// CHECK-LABEL: @more_bins_than_work
// CHECK-NOT: loop.threads
func.func @more_bins_than_work(%at: tensor<100000xindex>, %bins: tensor<500000xf64>, %w: f64) -> tensor<500000xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%old = %bins) -> tensor<500000xf64> {
    %k = tensor.extract %at[%i] : tensor<100000xindex>
    %y = tensor.extract %old[%k] : tensor<500000xf64>
    %more = arith.addf %y, %w : f64
    %new = tensor.insert %more into %old[%k] : tensor<500000xf64>
    scf.yield %new : tensor<500000xf64>
  }
  return %0 : tensor<500000xf64>
}

// CHECK-LABEL: @a_histogram
// CHECK: tensor.empty() : tensor<{{[0-9]+}}x500xf64>
// CHECK: linalg.generic
// CHECK: loop.independent = ["add"]
// CHECK-NEXT: tensor.insert_slice
// CHECK: loop.threads
// CHECK: scf.for %{{.*}} iter_args(%{{.*}} = %arg1)
// CHECK-NEXT: tensor.extract_slice
// CHECK: arith.addf
func.func @a_histogram(%at: tensor<100000xindex>, %bins: tensor<500xf64>, %w: f64) -> tensor<500xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%old = %bins) -> tensor<500xf64> {
    %k = tensor.extract %at[%i] : tensor<100000xindex>
    %y = tensor.extract %old[%k] : tensor<500xf64>
    %more = arith.addf %y, %w : f64
    %new = tensor.insert %more into %old[%k] : tensor<500xf64>
    scf.yield %new : tensor<500xf64>
  }
  return %0 : tensor<500xf64>
}

// CHECK-LABEL: @three_trips_leave_the_threads_to_the_inner_loop
// CHECK: scf.for %{{.*}} to %c3
// CHECK: loop.independent = ["disjoint"]
// CHECK: loop.threads
// CHECK: loop.independent = ["disjoint"]
// CHECK-NEXT: return
func.func @three_trips_leave_the_threads_to_the_inner_loop(%a: tensor<3x500000xf64>, %x: f64) -> tensor<3x500000xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %n = arith.constant 500000 : index
  %0 = scf.for %i = %c0 to %c3 step %c1 iter_args(%b = %a) -> tensor<3x500000xf64> {
    %1 = scf.for %j = %c0 to %n step %c1 iter_args(%c = %b) -> tensor<3x500000xf64> {
      %new = tensor.insert %x into %c[%i, %j] : tensor<3x500000xf64>
      scf.yield %new : tensor<3x500000xf64>
    }
    scf.yield %1 : tensor<3x500000xf64>
  }
  return %0 : tensor<3x500000xf64>
}

// CHECK-LABEL: @in_a_time_loop_the_run_decides
// CHECK: scf.for
// CHECK: arith.cmpf oge
// CHECK-NEXT: scf.if
// CHECK: loop.threads
// CHECK: } else {
// CHECK-NEXT: scf.for %{{.*}} to %arg2
// CHECK-NOT: loop.threads
// CHECK: return
func.func @in_a_time_loop_the_run_decides(%x: tensor<?xf64>, %start: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %t = %c0 to %n step %c1 iter_args(%state = %start) -> f64 {
    %1 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %start) -> f64 {
      %y = tensor.extract %x[%i] : tensor<?xf64>
      %term = arith.mulf %y, %state : f64
      %more = arith.addf %sum, %term : f64
      scf.yield %more : f64
    }
    scf.yield %1 : f64
  }
  return %0 : f64
}
