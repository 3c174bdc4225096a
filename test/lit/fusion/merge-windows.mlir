// RUN: loopgrad-opt %s --merge-windows | FileCheck %s

// CHECK-LABEL: @only_the_border_is_filled
// CHECK-NOT: outs(%{{.*}} : tensor<5000xf64>)
// CHECK: tensor.insert_slice %arg0 into %{{.*}}[1] [4998] [1]
func.func @only_the_border_is_filled(%inner: tensor<4998xf64>) -> tensor<5000xf64> {
  %zero = arith.constant 0.0 : f64
  %empty = tensor.empty() : tensor<5000xf64>
  %0 = linalg.fill ins(%zero : f64) outs(%empty : tensor<5000xf64>) -> tensor<5000xf64>
  %1 = tensor.insert_slice %inner into %0[1] [4998] [1] : tensor<4998xf64> into tensor<5000xf64>
  return %1 : tensor<5000xf64>
}

// CHECK-LABEL: @shifted_updates_become_one
// CHECK: arith.addf
// CHECK-NEXT: arith.addf
// CHECK: tensor.insert_slice %{{.*}} into %arg0[0] [5001] [1]
// CHECK-NEXT: return
func.func @shifted_updates_become_one(%a: tensor<5002xf64>, %g: tensor<5000xf64>) -> tensor<5002xf64> {
  %0 = tensor.extract_slice %a[0] [5000] [1] : tensor<5002xf64> to tensor<5000xf64>
  %1 = arith.addf %0, %g : tensor<5000xf64>
  %2 = tensor.insert_slice %1 into %a[0] [5000] [1] : tensor<5000xf64> into tensor<5002xf64>
  %3 = tensor.extract_slice %2[1] [5000] [1] : tensor<5002xf64> to tensor<5000xf64>
  %4 = arith.addf %3, %g : tensor<5000xf64>
  %5 = tensor.insert_slice %4 into %2[1] [5000] [1] : tensor<5000xf64> into tensor<5002xf64>
  return %5 : tensor<5002xf64>
}
