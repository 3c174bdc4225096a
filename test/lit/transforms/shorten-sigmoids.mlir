// RUN: loopgrad-opt %s --shorten-sigmoids | FileCheck %s

// CHECK-LABEL: @sigmoid
// CHECK-NOT: arith.{{cmpf|negf|select}}
// CHECK: %[[CLIPPED:.*]] = arith.minimumf %arg0
// CHECK-NEXT: %[[GROWN:.*]] = math.exp %[[CLIPPED]]
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[GROWN]]
// CHECK-NEXT: arith.divf %[[GROWN]], %[[SUM]]
func.func @sigmoid(%x: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %positive = arith.cmpf oge, %x, %zero : f32
  %negated = arith.negf %x : f32
  %exponent = arith.select %positive, %negated, %x : f32
  %small = math.exp %exponent : f32
  %above = arith.select %positive, %one, %small : f32
  %below = arith.addf %small, %one : f32
  %0 = arith.divf %above, %below : f32
  return %0 : f32
}

// CHECK-LABEL: @only_like_one
// CHECK-NOT: arith.minimumf
func.func @only_like_one(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %positive = arith.cmpf oge, %x, %one : f32
  %negated = arith.negf %x : f32
  %exponent = arith.select %positive, %negated, %x : f32
  %small = math.exp %exponent : f32
  %above = arith.select %positive, %one, %small : f32
  %below = arith.addf %small, %one : f32
  %0 = arith.divf %above, %below : f32
  return %0 : f32
}
