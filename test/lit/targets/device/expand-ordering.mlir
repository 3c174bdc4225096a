// RUN: loopgrad-opt %s --expand-ordering | FileCheck %s

// CHECK-LABEL: func @sort
// CHECK-NOT: diff.foreign
// CHECK: %[[ORDER:.*]]:3 = scf.while
// CHECK:   linalg.generic
// CHECK:     arith.xori
// CHECK: %[[SORTED:.*]] = linalg.generic {{.*}} ins(%[[ORDER]]#0
// CHECK:   tensor.extract %arg0
// CHECK: return %[[SORTED]]
func.func @sort(%x: tensor<2x9xf32>) -> tensor<2x9xf32> {
  %blank = tensor.empty() : tensor<2x9xf32>
  %sorted = diff.foreign "loopgrad.runtime.foreign.ordering:routine"(%x) outs(%blank)
      {config = "[\"sort\", \"float32\"]"} : (tensor<2x9xf32>, tensor<2x9xf32>) -> tensor<2x9xf32>
  return %sorted : tensor<2x9xf32>
}

// CHECK-LABEL: func @other
// CHECK: diff.foreign "callback.0"
func.func @other(%x: f32) -> f32 {
  %y = diff.foreign "callback.0"(%x) : (f32) -> f32
  return %y : f32
}
