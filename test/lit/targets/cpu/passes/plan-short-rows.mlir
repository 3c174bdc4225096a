// RUN: loopgrad-opt %s %{choose-plans} --plan-short-rows="target=avx2 threads=2" | FileCheck %s

#a = affine_map<(i, j, k) -> (i, k)>
#b = affine_map<(i, j, k) -> (k, j)>
#c = affine_map<(i, j, k) -> (i, j)>
#same = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: @a_small_product_is_not_packed
// CHECK: %[[SHORT:.*]] = arith.cmpi sle, %arg2, %c64
// CHECK: scf.if %[[SHORT]]
// CHECK: sched.kernel {{.*}} stage = []
// CHECK: } else {
// CHECK: sched.kernel {{.*}} stage = [1]
func.func @a_small_product_is_not_packed(%a: memref<?x?xf64>, %c: memref<?x?xf64>, %n: index) {
  %zero = arith.constant 0.0 : f64
  sched.kernel [%n, %n, %n] reductions 1 ins(%a, %a : memref<?x?xf64>, memref<?x?xf64>)
      outs(%c : memref<?x?xf64>) maps [#a, #b, #c] {
  ^bb0(%p: f64, %q: f64):
    %product = arith.mulf %p, %q : f64
    %sum = sched.reduce add %product from %zero : f64
    sched.yield %sum : f64
  }
  return
}

// CHECK-LABEL: @rows_of_a_known_length_need_one_plan
// CHECK-NOT: scf.if
func.func @rows_of_a_known_length_need_one_plan(%a: memref<?x8xf64>, %b: memref<?x9xf64>, %n: index) {
  sched.kernel [%n, 8] reductions 0 ins(%b : memref<?x9xf64>) outs(%a : memref<?x8xf64>)
      maps [#same, #same] {
  ^bb0(%x: f64):
    %y = arith.negf %x : f64
    sched.yield %y : f64
  }
  return
}
