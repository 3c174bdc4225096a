// RUN: loopgrad-opt %s --share-row-blocks=cache_bytes=1000 | FileCheck %s
// RUN: loopgrad-opt %s --share-row-blocks | FileCheck %s --check-prefix=CACHED

#matrix = affine_map<(d0, d1) -> (d0, d1)>
#transposed = affine_map<(d0, d1) -> (d1, d0)>
#kept = affine_map<(d0, d1) -> (d0)>

// CACHED-NOT: scf.for

// CHECK: scf.for
// CHECK:   %[[BLOCK:.*]] = tensor.extract_slice %arg0[%{{.*}}, 0] [32, 1024]
// CHECK:   linalg.generic {{.*}} ins(%[[BLOCK]]
// CHECK:   linalg.generic {{.*}} ins(%[[BLOCK]]
// CHECK:   scf.yield
// CHECK: tensor.extract_slice %arg0[96, 0] [4, 1024]
func.func @margins(%a: tensor<100x1024xf64>, %u: tensor<100xf64>, %v: tensor<1024xf64>)
    -> (tensor<100xf64>, tensor<1024xf64>) {
  %rows = linalg.generic {indexing_maps = [#matrix, #kept], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<100x1024xf64>) outs(%u : tensor<100xf64>) {
  ^bb0(%term: f64, %total: f64):
    %next = arith.addf %total, %term : f64
    linalg.yield %next : f64
  } -> tensor<100xf64>
  %columns = linalg.generic {indexing_maps = [#transposed, #kept], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<100x1024xf64>) outs(%v : tensor<1024xf64>) {
  ^bb0(%term: f64, %total: f64):
    %next = arith.addf %total, %term : f64
    linalg.yield %next : f64
  } -> tensor<1024xf64>
  return %rows, %columns : tensor<100xf64>, tensor<1024xf64>
}
