// RUN: loopgrad-opt %s --fuse --plan-buffers --choose-plans=target=avx2 --apply-plans --prefetch-rows=target=avx2 | FileCheck %s

#each = affine_map<(d0) -> (d0)>

// The rows of a large array are read from the last, so the next one is 1,024 elements back.
// CHECK-LABEL: func.func @backward
// CHECK: memref.load {{.*}} {sched.prefetch = -1024 : i64}
// CHECK-NOT: sched.prefetch
func.func @backward(%rows: tensor<2000x1024xf64>, %start: tensor<1024xf64>) -> tensor<1024xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = arith.constant 1999 : index
  %found = scf.for %i = %c0 to %last step %c1 iter_args(%t = %start) -> tensor<1024xf64> {
    %back = arith.subi %last, %i : index
    %row = tensor.extract_slice %rows[%back, 0] [1, 1024] [1, 1] : tensor<2000x1024xf64> to tensor<1024xf64>
    %blank = tensor.empty() : tensor<1024xf64>
    %next = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
        ins(%row, %t : tensor<1024xf64>, tensor<1024xf64>) outs(%blank : tensor<1024xf64>) {
    ^bb0(%x: f64, %y: f64, %out: f64):
      %product = arith.mulf %x, %y : f64
      linalg.yield %product : f64
    } -> tensor<1024xf64>
    scf.yield %next : tensor<1024xf64>
  }
  return %found : tensor<1024xf64>
}

// This array stays in the cache.
// CHECK-LABEL: func.func @small
// CHECK-NOT: sched.prefetch
func.func @small(%rows: tensor<8x1024xf64>, %start: tensor<1024xf64>) -> tensor<1024xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %found = scf.for %i = %c0 to %c8 step %c1 iter_args(%t = %start) -> tensor<1024xf64> {
    %row = tensor.extract_slice %rows[%i, 0] [1, 1024] [1, 1] : tensor<8x1024xf64> to tensor<1024xf64>
    %blank = tensor.empty() : tensor<1024xf64>
    %next = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
        ins(%row, %t : tensor<1024xf64>, tensor<1024xf64>) outs(%blank : tensor<1024xf64>) {
    ^bb0(%x: f64, %y: f64, %out: f64):
      %product = arith.mulf %x, %y : f64
      linalg.yield %product : f64
    } -> tensor<1024xf64>
    scf.yield %next : tensor<1024xf64>
  }
  return %found : tensor<1024xf64>
}
