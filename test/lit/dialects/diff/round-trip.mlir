// RUN: loopgrad-opt %s --mlir-print-op-generic | loopgrad-opt | loopgrad-opt | FileCheck %s

func.func @f(%x: f64, %v: tensor<?xf32>, %n: index) -> (f64, tensor<?xf32>) {
  return %x, %v : f64, tensor<?xf32>
}

// CHECK-LABEL: @derivative_ops
// CHECK: diff.grad @f(%arg0, %arg1, %arg2) wrt [1, 0] : (f64, tensor<?xf32>, index) -> (f64, tensor<?xf32>, tensor<?xf32>, f64)
// CHECK: diff.vjp @f(%arg0, %arg1, %arg2) wrt [0] of [1] seeds(%arg1 : tensor<?xf32>) : (f64, tensor<?xf32>, index) -> (f64, tensor<?xf32>, f64)
// CHECK: diff.jvp @f(%arg0, %arg1, %arg2) wrt [0] of [1] seeds(%arg0 : f64) : (f64, tensor<?xf32>, index) -> (f64, tensor<?xf32>, tensor<?xf32>)
// CHECK: diff.jvp @f(%arg0, %arg1, %arg2) wrt [] of [0] : (f64,
// CHECK: diff.stop_gradient %arg1 : tensor<?xf32>
func.func @derivative_ops(%x: f64, %v: tensor<?xf32>, %n: index) {
  %0:4 = diff.grad @f(%x, %v, %n) wrt [1, 0]
      : (f64, tensor<?xf32>, index) -> (f64, tensor<?xf32>, tensor<?xf32>, f64)
  %1:3 = diff.vjp @f(%x, %v, %n) wrt [0] of [1] seeds(%v : tensor<?xf32>)
      : (f64, tensor<?xf32>, index) -> (f64, tensor<?xf32>, f64)
  %2:3 = diff.jvp @f(%x, %v, %n) wrt [0] of [1] seeds(%x : f64)
      : (f64, tensor<?xf32>, index) -> (f64, tensor<?xf32>, tensor<?xf32>)
  %3:3 = diff.jvp @f(%x, %v, %n) wrt [] of [0]
      : (f64, tensor<?xf32>, index) -> (f64, tensor<?xf32>, f64)
  %4 = diff.stop_gradient %v : tensor<?xf32>
  return
}

// CHECK-LABEL: @tapes
// CHECK: %[[T0:.*]] = diff.tape : !diff.tape<tensor<?xf32>>
// CHECK: %[[T1:.*]] = diff.push %[[T0]], %arg0 : !diff.tape<tensor<?xf32>>, tensor<?xf32>
// CHECK: diff.pop %[[T1]] : !diff.tape<tensor<?xf32>>
// CHECK: diff.push %{{.*}}, %arg1 : !diff.tape<memref<4xf32>>, memref<4xf32, strided<[2]>>
func.func @tapes(%v: tensor<?xf32>, %view: memref<4xf32, strided<[2]>>) {
  %t0 = diff.tape : !diff.tape<tensor<?xf32>>
  %t1 = diff.push %t0, %v : !diff.tape<tensor<?xf32>>, tensor<?xf32>
  %t2, %w = diff.pop %t1 : !diff.tape<tensor<?xf32>>
  %m0 = diff.tape : !diff.tape<memref<4xf32>>
  %m1 = diff.push %m0, %view : !diff.tape<memref<4xf32>>, memref<4xf32, strided<[2]>>
  return
}
