// RUN: loopgrad-opt %s --skew-loops=rows=8 | FileCheck %s
// RUN: loopgrad-opt %s --skew-loops | FileCheck %s --check-prefix=COSTS
// RUN: not loopgrad-opt %s --skew-loops=rows=2 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: rows 0 or at least 4

// Only the last row is read, so the loop over strips carries that and not the table. A strip has
// 31 columns with its margin, and its last row is 7 steps behind.
// CHECK-LABEL: @last_cell
// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c2{{.*}} -> (tensor<{{[0-9]+}}xf64>)
// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c38
// CHECK: linalg.generic
// CHECK: math.exp
// CHECK: -> tensor<8xf64>
// CHECK-NOT: scf.for
// CHECK: return
// COSTS-LABEL: @last_cell
// COSTS: linalg.generic
func.func @last_cell(%start: tensor<17x31xf64>, %x: tensor<16xf64>) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 16 : index
  %m = arith.constant 30 : index
  %table = scf.for %i = %c0 to %n step %c1 iter_args(%rows = %start) -> tensor<17x31xf64> {
    %below = arith.addi %i, %c1 : index
    %row = scf.for %j = %c0 to %m step %c1 iter_args(%d = %rows) -> tensor<17x31xf64> {
      %right = arith.addi %j, %c1 : index
      %up = tensor.extract %d[%i, %right] : tensor<17x31xf64>
      %left = tensor.extract %d[%below, %j] : tensor<17x31xf64>
      %own = tensor.extract %x[%i] : tensor<16xf64>
      %gap = arith.subf %up, %left : f64
      %weight = math.exp %gap : f64
      %new = arith.mulf %own, %weight : f64
      %next = tensor.insert %new into %d[%below, %right] : tensor<17x31xf64>
      scf.yield %next : tensor<17x31xf64>
    }
    scf.yield %row : tensor<17x31xf64>
  }
  %last = tensor.extract %table[%n, %m] : tensor<17x31xf64>
  return %last : f64
}

// A run-time number of rows gets a branch, whose other arm has the loops and their check.
// CHECK-LABEL: @summed_area
// CHECK: scf.if %{{.*}} -> (tensor<9x9xi64>)
// CHECK-NOT: cf.assert
// CHECK: tensor.insert_slice
// CHECK: } else {
// CHECK: scf.for
// CHECK: cf.assert
// CHECK: tensor.insert
func.func @summed_area(%start: tensor<9x9xi64>, %n: index) -> tensor<9x9xi64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c9 = arith.constant 9 : index
  %table = scf.for %i = %c0 to %n step %c1 iter_args(%rows = %start) -> tensor<9x9xi64> {
    %below = arith.addi %i, %c1 : index
    %exists = arith.cmpi ult, %below, %c9 : index
    cf.assert %exists, "IndexError: index is out of bounds for axis 0 with size 9"
    %row = scf.for %j = %c0 to %c8 step %c1 iter_args(%d = %rows) -> tensor<9x9xi64> {
      %right = arith.addi %j, %c1 : index
      %up = tensor.extract %d[%i, %right] : tensor<9x9xi64>
      %left = tensor.extract %d[%below, %j] : tensor<9x9xi64>
      %new = arith.addi %up, %left : i64
      %next = tensor.insert %new into %d[%below, %right] : tensor<9x9xi64>
      scf.yield %next : tensor<9x9xi64>
    }
    scf.yield %row : tensor<9x9xi64>
  }
  return %table : tensor<9x9xi64>
}

// No diagonal is independent if a cell reads a column at no fixed distance.
// CHECK-LABEL: @mirrored
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @mirrored(%start: tensor<9x9xf64>) -> tensor<9x9xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %table = scf.for %i = %c0 to %c8 step %c1 iter_args(%rows = %start) -> tensor<9x9xf64> {
    %below = arith.addi %i, %c1 : index
    %row = scf.for %j = %c0 to %c8 step %c1 iter_args(%d = %rows) -> tensor<9x9xf64> {
      %right = arith.addi %j, %c1 : index
      %opposite = arith.subi %c8, %j : index
      %up = tensor.extract %d[%i, %opposite] : tensor<9x9xf64>
      %left = tensor.extract %d[%below, %j] : tensor<9x9xf64>
      %new = arith.addf %up, %left : f64
      %next = tensor.insert %new into %d[%below, %right] : tensor<9x9xf64>
      scf.yield %next : tensor<9x9xf64>
    }
    scf.yield %row : tensor<9x9xf64>
  }
  return %table : tensor<9x9xf64>
}
