// RUN: loopgrad-opt %s --fuse --plan-buffers="by_reference=1 keep_marks=1" --place-journals | FileCheck %s
// RUN: loopgrad-opt %s --fuse --plan-buffers | FileCheck %s --check-prefix=PLAIN
// RUN: loopgrad-opt %s --fuse --plan-buffers="by_reference=1 keep_marks=1" --choose-plans --apply-plans --lower-to-cpu -o /dev/null

// PLAIN-NOT: loop.independent

// CHECK-LABEL: @nested_loops_and_branches_share_the_buffer
// CHECK: %[[OUT:.*]] = memref.alloc
// CHECK: scf.for {{.*}} iter_args(%[[SAME:.*]] = %[[OUT]], %{{.*}} = %{{.*}}) -> (memref<?x500xf64>, f64)
// CHECK-NOT: iter_args
// CHECK: scf.if %{{.*}} {
// CHECK: memref.store %{{.*}}, %[[OUT]]
// CHECK: scf.yield %[[SAME]]
// CHECK-NEXT: loop.independent = ["disjoint", "add"]
// CHECK: return %[[OUT]]
func.func @nested_loops_and_branches_share_the_buffer(%n: index, %x: f64, %p: i1) -> (tensor<?x500xf64>, f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c500 = arith.constant 500 : index
  %blank = tensor.empty(%n) : tensor<?x500xf64>
  %0:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %blank, %sum = %x) -> (tensor<?x500xf64>, f64) {
    %1 = scf.for %j = %c0 to %c500 step %c1 iter_args(%b = %a) -> tensor<?x500xf64> {
      %2 = scf.if %p -> tensor<?x500xf64> {
        %new = tensor.insert %x into %b[%i, %j] : tensor<?x500xf64>
        scf.yield %new : tensor<?x500xf64>
      } else {
        scf.yield %b : tensor<?x500xf64>
      }
      scf.yield %2 : tensor<?x500xf64>
    }
    %more = arith.addf %sum, %x : f64
    scf.yield %1, %more : tensor<?x500xf64>, f64
  } {loop.independent = ["disjoint", "add"]}
  return %0#0, %0#1 : tensor<?x500xf64>, f64
}

// CHECK-LABEL: @a_temporary_is_private
// CHECK: sched.journal %arg0
// CHECK: scf.for
// CHECK-NEXT: memref.alloca() : memref<3xf64>
// CHECK: loop.independent = ["disjoint"]
func.func @a_temporary_is_private(%a: tensor<50000xf64>, %v: tensor<3xf64>, %k: index, %x: f64) -> tensor<50000xf64>
    attributes {loopgrad.updates = [array<i64: 0, 4, 0>]} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 50000 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%old = %a) -> tensor<50000xf64> {
    %w = tensor.insert %x into %v[%k] : tensor<3xf64>
    %y = tensor.extract %w[%c1] : tensor<3xf64>
    %new = tensor.insert %y into %old[%i] : tensor<50000xf64>
    scf.yield %new : tensor<50000xf64>
  } {loop.independent = ["disjoint"]}
  return %0 : tensor<50000xf64>
}

// CHECK-LABEL: @the_mark_goes_if_a_whole_array_is_replaced
// CHECK-NOT: loop.independent
// CHECK: return
func.func @the_mark_goes_if_a_whole_array_is_replaced(%a: tensor<500xf64>, %n: index) -> tensor<500xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f64
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%old = %a) -> tensor<500xf64> {
    %blank = tensor.empty() : tensor<500xf64>
    %new = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}
        ins(%old : tensor<500xf64>) outs(%blank : tensor<500xf64>) {
    ^bb0(%in: f64, %out: f64):
      %sum = arith.addf %in, %one : f64
      linalg.yield %sum : f64
    } -> tensor<500xf64>
    scf.yield %new : tensor<500xf64>
  } {loop.independent = ["add"]}
  return %0 : tensor<500xf64>
}
