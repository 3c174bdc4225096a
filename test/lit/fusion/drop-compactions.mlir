// RUN: loopgrad-opt %s --drop-compactions | FileCheck %s

#each = affine_map<(d0) -> (d0)>
#all = affine_map<(d0) -> ()>

// CHECK-LABEL: func @sum
// CHECK-NOT: diff.foreign
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 : tensor<9xf64>, tensor<9xi1>)
// CHECK:   arith.select
// CHECK:   arith.addf
func.func @sum(%x: tensor<9xf64>, %mask: tensor<9xi1>, %count: index, %zero: tensor<f64>) -> tensor<f64> {
  %blank = tensor.empty(%count) : tensor<?xi64>
  %places = diff.foreign "loopgrad.runtime.foreign.ordering:routine"(%mask) outs(%blank)
      {config = "[\"nonzero\"]"} : (tensor<9xi1>, tensor<?xi64>) -> tensor<?xi64>
  %room = tensor.empty(%count) : tensor<?xf64>
  %chosen = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%places : tensor<?xi64>) outs(%room : tensor<?xf64>) {
  ^bb0(%place: i64, %unused: f64):
    %index = arith.index_cast %place : i64 to index
    %element = tensor.extract %x[%index] : tensor<9xf64>
    linalg.yield %element : f64
  } -> tensor<?xf64>
  %sum = linalg.generic {indexing_maps = [#each, #all], iterator_types = ["reduction"]}
      ins(%chosen : tensor<?xf64>) outs(%zero : tensor<f64>) {
  ^bb0(%term: f64, %total: f64):
    %next = arith.addf %total, %term : f64
    linalg.yield %next : f64
  } -> tensor<f64>
  return %sum : tensor<f64>
}

// CHECK-LABEL: func @returned
// CHECK: diff.foreign
func.func @returned(%mask: tensor<9xi1>, %count: index) -> tensor<?xi64> {
  %blank = tensor.empty(%count) : tensor<?xi64>
  %places = diff.foreign "loopgrad.runtime.foreign.ordering:routine"(%mask) outs(%blank)
      {config = "[\"nonzero\"]"} : (tensor<9xi1>, tensor<?xi64>) -> tensor<?xi64>
  return %places : tensor<?xi64>
}
