// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --normalize --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @named_op
// CHECK-NOT: linalg.matmul
// CHECK: linalg.generic {{.*}} ["parallel", "parallel", "reduction"]
func.func @named_op(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = linalg.matmul ins(%a, %a : tensor<3x3xf32>, tensor<3x3xf32>) outs(%a : tensor<3x3xf32>)
      -> tensor<3x3xf32>
  return %0 : tensor<3x3xf32>
}

// CHECK-LABEL: @reductions_come_last
// CHECK: linalg.generic {{.*}}(d0, d1) -> (d1, d0){{.*}} ["parallel", "reduction"]
func.func @reductions_come_last(%a: tensor<3x4xf32>, %out: tensor<4xf32>) -> tensor<4xf32> {
  %0 = linalg.reduce { arith.addf } ins(%a : tensor<3x4xf32>) outs(%out : tensor<4xf32>) dimensions = [0]
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @other_reductions_become_loops
// CHECK-NOT: linalg.generic
// CHECK: scf.for
// CHECK: arith.divf
func.func @other_reductions_become_loops(%a: tensor<3xf32>, %out: tensor<f32>) -> tensor<f32> {
  %0 = linalg.reduce { arith.divf } ins(%a : tensor<3xf32>) outs(%out : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}

// CHECK-LABEL: @arithmetic_on_tensors
// CHECK: linalg.generic
// CHECK: math.exp %{{.*}} : f32
func.func @arithmetic_on_tensors(%a: tensor<?xf32>) -> tensor<?xf32> {
  %0 = math.exp %a : tensor<?xf32>
  return %0 : tensor<?xf32>
}

func.func private @twice(%x: i32) -> i32 {
  %0 = arith.addi %x, %x : i32
  return %0 : i32
}

// CHECK-LABEL: @call_in_an_i32_loop
// CHECK: scf.for {{.*}} -> (i32) {
// CHECK-NOT: func.call
// CHECK: arith.addi
func.func @call_in_an_i32_loop(%n: i32, %step: i32) -> i32 {
  %0 = scf.for %i = %step to %n step %step iter_args(%x = %n) -> i32 : i32 {
    %1 = func.call @twice(%i) : (i32) -> i32
    scf.yield %1 : i32
  }
  return %0 : i32
}

// -----

// CHECK-LABEL: func.func @recursive()
// CHECK-NEXT: diff.recurse @[[INNER:.*]]() limit 1000
// CHECK: func.func private @[[INNER]]()
// CHECK-NEXT: diff.recurse @[[INNER]]() limit 1000
func.func @recursive() {
  call @recursive() : () -> ()
  return
}

// -----

func.func private @external()
func.func @f() {
  // expected-error @+1 {{the callee has no body}}
  call @external() : () -> ()
  return
}

// -----

// expected-error @+1 {{only structured control flow (scf) is supported}}
func.func @two_blocks() {
  cf.br ^next
^next:
  return
}

// -----

// expected-error @+1 {{the type tensor<*xf32> is not supported}}
func.func @unranked(%a: tensor<*xf32>) {
  return
}

// -----

func.func @unsupported(%x: tensor<4xi32>) -> tensor<4xf32> {
  // expected-error @+1 {{'tensor.bitcast' is not supported}}
  %0 = tensor.bitcast %x : tensor<4xi32> to tensor<4xf32>
  return %0 : tensor<4xf32>
}
