// RUN: loopgrad-opt %s --normalize --block-updates=cache_bytes=2048 | FileCheck %s

// CHECK-LABEL: @shared_work_moves_into_the_blocks
// CHECK: scf.for
// CHECK: math.sqrt
// CHECK-NOT: math.sqrt
// CHECK-COUNT-3: arith.select
// CHECK: loop.independent = ["disjoint"]
func.func @shared_work_moves_into_the_blocks(%b: tensor<602xf32>, %g: tensor<600xf32>) -> tensor<602xf32> {
  %root = math.sqrt %g : tensor<600xf32>
  %0 = tensor.insert_slice %root into %b[0] [600] [1] : tensor<600xf32> into tensor<602xf32>
  %1 = tensor.extract_slice %0[1] [600] [1] : tensor<602xf32> to tensor<600xf32>
  %2 = arith.addf %1, %root : tensor<600xf32>
  %3 = tensor.insert_slice %2 into %0[1] [600] [1] : tensor<600xf32> into tensor<602xf32>
  %4 = tensor.extract_slice %3[2] [600] [1] : tensor<602xf32> to tensor<600xf32>
  %5 = arith.mulf %4, %root : tensor<600xf32>
  %6 = tensor.insert_slice %5 into %3[2] [600] [1] : tensor<600xf32> into tensor<602xf32>
  return %6 : tensor<602xf32>
}

// CHECK-LABEL: @an_update_reads_other_rows
// CHECK-NOT: scf.for
func.func @an_update_reads_other_rows(%b: tensor<602xf32>, %g: tensor<600xf32>) -> tensor<602xf32> {
  %0 = tensor.insert_slice %g into %b[0] [600] [1] : tensor<600xf32> into tensor<602xf32>
  %1 = tensor.extract_slice %0[2] [600] [1] : tensor<602xf32> to tensor<600xf32>
  %2 = arith.addf %1, %g : tensor<600xf32>
  %3 = tensor.insert_slice %2 into %0[1] [600] [1] : tensor<600xf32> into tensor<602xf32>
  %4 = tensor.insert_slice %g into %3[2] [600] [1] : tensor<600xf32> into tensor<602xf32>
  return %4 : tensor<602xf32>
}
