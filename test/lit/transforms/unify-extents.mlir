// RUN: loopgrad-opt %s --unify-extents --simplify | FileCheck %s

// The loop keeps its array's extent, which is also that of the other argument.
// CHECK-LABEL: func @carried
// CHECK:         %[[N:.*]] = tensor.dim %arg0
// CHECK:         %[[M:.*]] = arith.addi %[[N]], %c-2
// CHECK-NOT:     scf.for
// CHECK:         return %[[N]], %[[N]], %[[M]], %[[M]], %true
func.func @carried(%x: tensor<?xf64>, %y: tensor<?xf64>, %steps: index) -> (index, index, index, index, i1)
    attributes {loopgrad.symbols = [array<i64: 16, 1000, 0, 0, 1, 0>]} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %none = tensor.empty(%steps) : tensor<?xindex>
  %last:3 = scf.for %i = %c0 to %steps step %c1 iter_args(%a = %x, %b = %y, %sizes = %none)
      -> (tensor<?xf64>, tensor<?xf64>, tensor<?xindex>) {
    %size = tensor.dim %a, %c0 : tensor<?xf64>
    %stored = tensor.insert %size into %sizes[%i] : tensor<?xindex>
    scf.yield %b, %a, %stored : tensor<?xf64>, tensor<?xf64>, tensor<?xindex>
  }
  %n = tensor.dim %last#1, %c0 : tensor<?xf64>
  %first = tensor.extract %last#2[%c0] : tensor<?xindex>
  %less = arith.subi %n, %c1 : index
  %inner = arith.subi %less, %c1 : index
  %other = arith.subi %first, %c2 : index
  %clamped = arith.maxsi %other, %c0 : index
  %positive = arith.cmpi sgt, %inner, %c0 : index
  return %n, %first, %inner, %clamped, %positive : index, index, index, index, i1
}

// An array that shrinks has no known extent, and a range that does not decide a test leaves it.
// CHECK-LABEL: func @shrinking
// CHECK:         %[[LAST:.*]] = scf.for
// CHECK:         %[[N:.*]] = tensor.dim %[[LAST]]
// CHECK:         %[[LONG:.*]] = arith.cmpi sgt
// CHECK:         return %[[N]], %[[LONG]]
func.func @shrinking(%x: tensor<?xf64>, %steps: index) -> (index, i1)
    attributes {loopgrad.symbols = [array<i64: 16, 1000, 0, 0>]} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %last = scf.for %i = %c0 to %steps step %c1 iter_args(%a = %x) -> (tensor<?xf64>) {
    %size = tensor.dim %a, %c0 : tensor<?xf64>
    %less = arith.subi %size, %c1 : index
    %rest = tensor.extract_slice %a[1] [%less] [1] : tensor<?xf64> to tensor<?xf64>
    scf.yield %rest : tensor<?xf64>
  }
  %n = tensor.dim %last, %c0 : tensor<?xf64>
  %whole = tensor.dim %x, %c0 : tensor<?xf64>
  %long = arith.cmpi sgt, %whole, %c16 : index
  return %n, %long : index, i1
}
