// RUN: loopgrad-opt %s --tile-reductions="choices=\"tile-reductions: 16,1\"" | FileCheck %s
// RUN: loopgrad-opt %s --tile-reductions="choices=\"tile-reductions: 16,1\"" --skip-masked-tiles \
// RUN:   | FileCheck %s --check-prefix=SKIP
// RUN: loopgrad-opt %s --tile-reductions | FileCheck %s --check-prefix=SMALL

#pairs = affine_map<(d0, d1) -> (d0, d1)>
#rows = affine_map<(d0, d1) -> (d0)>
#columns = affine_map<(d0, d1) -> (d1)>
#transposed = affine_map<(d0, d1) -> (d1, d0)>

// SMALL-NOT: scf.for

// The sums along rows are written a block at a time. Those along columns are running sums.
// CHECK-LABEL: @margins
// CHECK-NOT: 96x64
// CHECK: scf.for
// CHECK:   tensor.extract_slice %arg0[%{{.*}}] [16] [1]
// CHECK:   math.exp
// CHECK:   -> tensor<64x16xf64>
// CHECK:   tensor.insert_slice
// CHECK:   scf.yield {{.*}} : tensor<96xf64>, tensor<64xf64>
// CHECK-NOT: 96x64
// SKIP-LABEL: @margins
// SKIP-NOT: scf.while
func.func @margins(%x: tensor<96xf64>, %y: tensor<64xf64>) -> (tensor<96xf64>, tensor<64xf64>) {
  %blank = tensor.empty() : tensor<96x64xf64>
  %kernel = linalg.generic {indexing_maps = [#rows, #columns, #pairs], iterator_types = ["parallel", "parallel"]}
      ins(%x, %y : tensor<96xf64>, tensor<64xf64>) outs(%blank : tensor<96x64xf64>) {
  ^bb0(%u: f64, %v: f64, %old: f64):
    %gap = arith.subf %u, %v : f64
    %term = math.exp %gap : f64
    linalg.yield %term : f64
  } -> tensor<96x64xf64>
  %rows = linalg.generic {indexing_maps = [#pairs, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%kernel : tensor<96x64xf64>) outs(%x : tensor<96xf64>) {
  ^bb0(%term: f64, %total: f64):
    %next = arith.addf %total, %term : f64
    linalg.yield %next : f64
  } -> tensor<96xf64>
  %columns = linalg.generic {indexing_maps = [#transposed, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%kernel : tensor<96x64xf64>) outs(%y : tensor<64xf64>) {
  ^bb0(%term: f64, %total: f64):
    %next = arith.addf %total, %term : f64
    linalg.yield %next : f64
  } -> tensor<64xf64>
  return %rows, %columns : tensor<96xf64>, tensor<64xf64>
}

// CHECK-LABEL: @triangle
// SKIP-LABEL: @triangle
// SKIP: scf.while
// SKIP:   scf.for
// SKIP:     math.exp
// SKIP:     -> tensor<?x16xf64>
// SKIP:   scf.condition
func.func @triangle(%x: tensor<64xf64>) -> (tensor<64xf64>, tensor<64xf64>) {
  %zero = arith.constant 0.0 : f64
  %flags = tensor.empty() : tensor<64x64xi1>
  %mask = linalg.generic {indexing_maps = [#pairs], iterator_types = ["parallel", "parallel"]}
      outs(%flags : tensor<64x64xi1>) {
  ^bb0(%old: i1):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %shown = arith.cmpi sle, %j, %i : index
    linalg.yield %shown : i1
  } -> tensor<64x64xi1>
  %blank = tensor.empty() : tensor<64x64xf64>
  %pairs = linalg.generic {indexing_maps = [#rows, #columns, #pairs], iterator_types = ["parallel", "parallel"]}
      ins(%x, %x : tensor<64xf64>, tensor<64xf64>) outs(%blank : tensor<64x64xf64>) {
  ^bb0(%u: f64, %v: f64, %old: f64):
    %gap = arith.subf %u, %v : f64
    %term = math.exp %gap : f64
    linalg.yield %term : f64
  } -> tensor<64x64xf64>
  %kept = linalg.generic {indexing_maps = [#pairs, #pairs, #pairs], iterator_types = ["parallel", "parallel"]}
      ins(%mask, %pairs : tensor<64x64xi1>, tensor<64x64xf64>) outs(%blank : tensor<64x64xf64>) {
  ^bb0(%shown: i1, %term: f64, %old: f64):
    %chosen = arith.select %shown, %term, %zero : f64
    linalg.yield %chosen : f64
  } -> tensor<64x64xf64>
  %sums = linalg.generic {indexing_maps = [#pairs, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%kept : tensor<64x64xf64>) outs(%x : tensor<64xf64>) {
  ^bb0(%term: f64, %total: f64):
    %next = arith.addf %total, %term : f64
    linalg.yield %next : f64
  } -> tensor<64xf64>
  %squares = linalg.generic {indexing_maps = [#pairs, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%kept : tensor<64x64xf64>) outs(%x : tensor<64xf64>) {
  ^bb0(%term: f64, %total: f64):
    %square = arith.mulf %term, %term : f64
    %next = arith.addf %total, %square : f64
    linalg.yield %next : f64
  } -> tensor<64xf64>
  return %sums, %squares : tensor<64xf64>, tensor<64xf64>
}
