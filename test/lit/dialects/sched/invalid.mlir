// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{order must be a permutation}}
#plan = #sched.plan<order = [0, 0], tiles = [0, 0], unroll = [1, 1], vector = 0, lanes = 1, parallel = [], stage = []>

// -----

// expected-error @+1 {{one entry for each dimension}}
#plan = #sched.plan<order = [0, 1], tiles = [0], unroll = [1, 1], vector = 0, lanes = 1, parallel = [], stage = []>

// -----

// expected-error @+1 {{a tile size is negative}}
#plan = #sched.plan<order = [0, 1], tiles = [0, -1], unroll = [1, 1], vector = 0, lanes = 1, parallel = [], stage = []>

// -----

// expected-error @+1 {{unroll factors must be from 1 to 64}}
#plan = #sched.plan<order = [0, 1], tiles = [0, 0], unroll = [0, 1], vector = 0, lanes = 1, parallel = [], stage = []>

// -----

// expected-error @+1 {{lanes must be a power of two}}
#plan = #sched.plan<order = [0, 1], tiles = [0, 0], unroll = [1, 1], vector = 0, lanes = 3, parallel = [], stage = []>

// -----

// expected-error @+1 {{the vector dimension is out of range}}
#plan = #sched.plan<order = [0, 1], tiles = [0, 0], unroll = [1, 1], vector = 2, lanes = 4, parallel = [], stage = []>

// -----

// expected-error @+1 {{parallel must list distinct, tiled dimensions}}
#plan = #sched.plan<order = [0, 1], tiles = [0, 0], unroll = [1, 1], vector = 0, lanes = 1, parallel = [0], stage = []>

// -----

// expected-error @+1 {{stage must list distinct inputs}}
#plan = #sched.plan<order = [0, 1], tiles = [0, 0], unroll = [1, 1], vector = 0, lanes = 1, parallel = [], stage = [0, 0]>

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{has invalid extents}}
  %0 = sched.kernel [4, -8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{reduces more dimensions than it has}}
  %0 = sched.kernel [4, 8] reductions 3 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{needs 2 maps}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{map 0 must take 2 dimensions and give 2 indices}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{map 0 is not linear}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j mod 2)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{map 0 leaves axis 1}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j + 1)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{map 0 leaves axis 0}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i - j, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{output map 1 uses a reduced dimension}}
  %0 = sched.kernel [4, 4] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>] {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{body must take one element of each input}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f64):
    sched.yield %zero : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    // expected-error @+1 {{yields a value that varies along a reduced dimension}}
    sched.yield %e : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    %q = sched.reduce add %e from %zero : f32
    // expected-error @+1 {{depends on another reduction}}
    %r = sched.reduce max %q from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    // expected-error @+1 {{expected one of [add, mul, max, min, and, or] for a kind of reduction, got: mean}}
    %r = sched.reduce mean %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    // expected-error @+1 {{cannot reduce 'f32' with 'and'}}
    %r = sched.reduce and %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>] {
  ^bb0(%e: f32):
    // expected-error @+1 {{names a dimension that the kernel does not have}}
    %k = sched.index 2
    sched.yield %zero : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{does not put reductions last}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      plan #sched.plan<order = [1, 0], tiles = [0, 0], unroll = [1, 1], vector = 0, lanes = 1, parallel = [], stage = []> {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%a: tensor<4x8xf32>, %zero: f32) {
  // expected-error @+1 {{stages an input that does not exist}}
  %0 = sched.kernel [4, 8] reductions 1 ins(%a : tensor<4x8xf32>)
      maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      plan #sched.plan<order = [0, 1], tiles = [0, 0], unroll = [1, 1], vector = 0, lanes = 1, parallel = [], stage = [1]> {
  ^bb0(%e: f32):
    %r = sched.reduce add %e from %zero : f32
    sched.yield %r : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{for a loop's mapping, got: sideways}}
    sched.loop sideways %i = %n to %n step 1 {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  // expected-error @+1 {{must be inside a sched.nest}}
  sched.loop serial %i = %n to %n step 1 {
    sched.yield
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{lanes are for vector loops}}
    sched.loop serial lanes 4 %i = %n to %n step 1 {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{unroll is for vector and unrolled loops}}
    sched.loop parallel unroll 2 %i = %n to %n step 1 {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{must have step 1}}
    sched.loop unrolled unroll 2 %i = %n to %n step 2 {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{whose value is positive}}
    sched.loop serial %i = %n to %n step 0 {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    sched.loop vector lanes 4 %o = %n to %n step 1 {
      // expected-error @+1 {{vector loop inside a vector loop}}
      sched.loop vector lanes 4 %i = %n to %n step 1 {
        sched.yield
      }
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    sched.loop serial %o = %n to %n step 1 {
      // expected-error @+1 {{must be outermost to be parallel}}
      sched.loop parallel %i = %n to %n step 1 {
        sched.yield
      }
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{must end by yielding ('f32')}}
    %0 = sched.loop serial %i = %n to %n step 1 reduce(add %sum = %x : f32) {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{region must take the buffer as its only argument}}
    %0 = sched.stage : memref<4xf32> {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%n: index, %x: f32) {
  sched.nest {
    // expected-error @+1 {{must give a dense buffer}}
    %0 = sched.stage : memref<4xf32, strided<[2]>> {
      sched.yield
    }
  }
  return
}

// -----

func.func @g(%a: memref<4x4xf32>, %i: index) {
  // expected-error @+1 {{needs a start, a count and a step for each axis}}
  sched.journal %a starts [%i] counts [%i] steps [%i] : memref<4x4xf32>
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{for a metric of a kernel, got: count}}
  sched.count_kernel 1 "8" count %n
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{needs a dimension for the metric 'extent'}}
  sched.count_kernel 1 "8" extent %n
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{and for no other}}
  sched.count_kernel 1 "8" calls %n dimension 0
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{has a '|' in its label}}
  sched.count_kernel 1 "8|8" calls %n
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{for a kind of residual, got: lost}}
  sched.count_residual lost bytes %n of f32
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{for a metric of a residual, got: flops}}
  sched.count_residual stored flops %n of f32
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{counts scalars or ranked arrays}}
  sched.count_residual stored bytes %n of tensor<*xf32>
  return
}
