// RUN: loopgrad-opt %s --raise-loops | FileCheck %s

// The loops are in the order i, k, j. The generic has the result's axes first.
// CHECK-DAG: #[[IK:.*]] = affine_map<(d0, d1, d2) -> (d0, d2)>
// CHECK-DAG: #[[KJ:.*]] = affine_map<(d0, d1, d2) -> (d2, d1)>
// CHECK-DAG: #[[IJ:.*]] = affine_map<(d0, d1, d2) -> (d0, d1)>
// CHECK-LABEL: @product
// CHECK-NEXT: linalg.generic {indexing_maps = [#[[IK]], #[[KJ]], #[[IJ]]], iterator_types = ["parallel", "parallel", "reduction"]}
// CHECK-SAME: ins(%arg0, %arg1 : {{.*}}) outs(%arg2
// CHECK-NOT: scf.for
func.func @product(%a: tensor<8x9xf32>, %b: tensor<9x10xf32>, %c: tensor<8x10xf32>) -> tensor<8x10xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c9 = arith.constant 9 : index
  %c10 = arith.constant 10 : index
  %r = scf.for %i = %c0 to %c8 step %c1 iter_args(%ci = %c) -> tensor<8x10xf32> {
    %s = scf.for %k = %c0 to %c9 step %c1 iter_args(%ck = %ci) -> tensor<8x10xf32> {
      %x = tensor.extract %a[%i, %k] : tensor<8x9xf32>
      %t = scf.for %j = %c0 to %c10 step %c1 iter_args(%cj = %ck) -> tensor<8x10xf32> {
        %y = tensor.extract %b[%k, %j] : tensor<9x10xf32>
        %old = tensor.extract %cj[%i, %j] : tensor<8x10xf32>
        %term = arith.mulf %x, %y : f32
        %new = arith.addf %old, %term : f32
        %next = tensor.insert %new into %cj[%i, %j] : tensor<8x10xf32>
        scf.yield %next : tensor<8x10xf32>
      }
      scf.yield %t : tensor<8x10xf32>
    }
    scf.yield %s : tensor<8x10xf32>
  }
  return %r : tensor<8x10xf32>
}

// Neighbours are slices, and the interior is written as one.
// CHECK-LABEL: @stencil
// CHECK-DAG: tensor.extract_slice %arg0[0] [98] [1]
// CHECK-DAG: tensor.extract_slice %arg0[2] [98] [1]
// CHECK: %[[NEW:.*]] = linalg.generic
// CHECK: tensor.insert_slice %[[NEW]] into %arg0[1] [98] [1]
func.func @stencil(%u: tensor<100xf64>) -> tensor<100xf64> {
  %c1 = arith.constant 1 : index
  %c99 = arith.constant 99 : index
  %r = scf.for %i = %c1 to %c99 step %c1 iter_args(%v = %u) -> tensor<100xf64> {
    %left = arith.subi %i, %c1 : index
    %right = arith.addi %i, %c1 : index
    %x = tensor.extract %u[%left] : tensor<100xf64>
    %y = tensor.extract %u[%right] : tensor<100xf64>
    %sum = arith.addf %x, %y : f64
    %next = tensor.insert %sum into %v[%i] : tensor<100xf64>
    scf.yield %next : tensor<100xf64>
  }
  return %r : tensor<100xf64>
}

// The bound and the branch are one mask, and the two sums are one.
// CHECK-LABEL: @masked_triangle
// CHECK-NOT: scf.
// CHECK: iterator_types = ["reduction", "reduction"]
// CHECK: arith.andi
// CHECK: arith.select
// CHECK-NOT: scf.
// CHECK: return
func.func @masked_triangle(%a: tensor<20x20xf64>, %limit: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c20 = arith.constant 20 : index
  %r = scf.for %i = %c0 to %c20 step %c1 iter_args(%si = %limit) -> f64 {
    %s = scf.for %j = %c0 to %i step %c1 iter_args(%sj = %si) -> f64 {
      %x = tensor.extract %a[%i, %j] : tensor<20x20xf64>
      %low = arith.cmpf olt, %x, %limit : f64
      %next = scf.if %low -> f64 {
        %more = arith.addf %sj, %x : f64
        scf.yield %more : f64
      } else {
        scf.yield %sj : f64
      }
      scf.yield %next : f64
    }
    scf.yield %s : f64
  }
  return %r : f64
}

// The bounds check becomes a test ahead of the generic. If it fails, the loop raises the error.
// CHECK-LABEL: @run_time_bound
// CHECK: scf.if
// CHECK-NOT: cf.assert
// CHECK: linalg.generic
// CHECK: } else {
// CHECK-NEXT: scf.for
// CHECK: cf.assert
func.func @run_time_bound(%x: tensor<100xf64>, %n: index, %start: f64) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %start) -> f64 {
    %inside = arith.cmpi ult, %i, %c100 : index
    cf.assert %inside, "IndexError: out of bounds"
    %y = tensor.extract %x[%i] : tensor<100xf64>
    %more = arith.maximumf %s, %y : f64
    scf.yield %more : f64
  }
  return %r : f64
}

// A check on the terms is a test of the sum. The loop is left with the check alone.
// CHECK-LABEL: @checked_terms
// CHECK: linalg.generic {{.*}}["reduction"]
// CHECK-NOT: arith.cmpf
// CHECK: math.sqrt
// CHECK: math.absf
// CHECK: scf.if
// CHECK-NEXT: scf.for %{{[^ ]*}} = %c0 to %c100 step %c1 {
// CHECK: cf.assert
// CHECK-NOT: math.sqrt
func.func @checked_terms(%x: tensor<100xf64>) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %zero = arith.constant 0.0 : f64
  %true = arith.constant true
  %r = scf.for %i = %c0 to %c100 step %c1 iter_args(%s = %zero) -> f64 {
    %e = tensor.extract %x[%i] : tensor<100xf64>
    %y = math.sin %e : f64
    %negative = arith.cmpf olt, %y, %zero : f64
    %fine = arith.xori %negative, %true : i1
    cf.assert %fine, "ValueError: math domain error"
    %root = math.sqrt %y : f64
    %more = arith.addf %s, %root : f64
    scf.yield %more : f64
  }
  return %r : f64
}

// CHECK-LABEL: @running_sum
// CHECK-NOT: linalg.generic
// CHECK: scf.for
// CHECK-NOT: linalg.generic
func.func @running_sum(%x: tensor<100xf64>) -> tensor<100xf64> {
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %r = scf.for %i = %c1 to %c100 step %c1 iter_args(%y = %x) -> tensor<100xf64> {
    %before = arith.subi %i, %c1 : index
    %left = tensor.extract %y[%before] : tensor<100xf64>
    %own = tensor.extract %y[%i] : tensor<100xf64>
    %sum = arith.addf %own, %left : f64
    %next = tensor.insert %sum into %y[%i] : tensor<100xf64>
    scf.yield %next : tensor<100xf64>
  }
  return %r : tensor<100xf64>
}
