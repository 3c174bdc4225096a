// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics --expand-recursion \
// RUN:   | FileCheck %s --implicit-check-not=diff.recurse

// The array is the same in every call, so the loop does not carry it. Of the floats, a frame holds
// only the element that is needed after the call.
// CHECK-LABEL: func.func @product
// CHECK: scf.while {{.*}} : (index, f64, index, index, index, tensor<?xindex>, tensor<?xindex>, tensor<?xf64>) ->
// CHECK: %[[ELEMENT:.*]] = tensor.extract %arg0
// CHECK: cf.assert {{.*}} "RecursionError: maximum recursion depth exceeded"
// CHECK: tensor.insert %[[ELEMENT]] into {{.*}} : tensor<?xf64>
func.func @product(%v: tensor<500xf64>, %n: index) -> f64 {
  %0 = diff.recurse @up_to(%v, %n) limit 100 : (tensor<500xf64>, index) -> f64
  return %0 : f64
}

func.func private @up_to(%v: tensor<500xf64>, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %x = tensor.extract %v[%n] : tensor<500xf64>
  %is_first = arith.cmpi eq, %n, %c0 : index
  %0 = scf.if %is_first -> f64 {
    scf.yield %x : f64
  } else {
    %m = arith.subi %n, %c1 : index
    %rest = diff.recurse @up_to(%v, %m) limit 100 : (tensor<500xf64>, index) -> f64
    %y = arith.mulf %x, %rest : f64
    scf.yield %y : f64
  }
  return %0 : f64
}

// -----

// Tail calls need no stack, also between two functions, but their depth is checked.
// CHECK-LABEL: func.func @halve
// CHECK-NOT: tensor
// CHECK: scf.while
// CHECK-NOT: tensor
// CHECK: cf.assert
// CHECK-NOT: tensor
// CHECK: return
func.func @halve(%x: f64) -> f64 {
  %half = arith.constant 0.5 : f64
  %y = arith.mulf %x, %half : f64
  %0 = func.call @until_small(%y) : (f64) -> f64
  return %0 : f64
}

func.func private @until_small(%x: f64) -> f64 {
  %one = arith.constant 1.0 : f64
  %is_small = arith.cmpf olt, %x, %one : f64
  %0 = scf.if %is_small -> f64 {
    scf.yield %x : f64
  } else {
    %y = func.call @halve(%x) : (f64) -> f64
    scf.yield %y : f64
  }
  return %0 : f64
}

// -----

func.func @f(%x: f64) -> f64 {
  %0 = diff.recurse @g(%x) limit 100 : (f64) -> f64
  return %0 : f64
}

func.func private @g(%x: f64) -> f64 {
  // expected-error @+1 {{a recursion cannot pass through 'diff.checkpoint'}}
  %0 = diff.checkpoint @g(%x) : (f64) -> f64
  return %0 : f64
}
