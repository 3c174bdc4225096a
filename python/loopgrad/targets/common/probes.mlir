// The kernels whose speeds are a machine's rates: a product that fits the caches, and a copy.
// The extent n is filled in to suit the machine.

#left = affine_map<(i, j, k) -> (i, k)>
#right = affine_map<(i, j, k) -> (k, j)>
#out = affine_map<(i, j, k) -> (i, j)>
#same = affine_map<(i) -> (i)>

func.func @flops(%a: memref<${n}x128xf32>, %b: memref<128x64xf32>, %c: memref<${n}x64xf32>) {
  %zero = arith.constant 0.0 : f32
  sched.kernel [$n, 64, 128] reductions 1 ins(%a, %b : memref<${n}x128xf32>, memref<128x64xf32>)
      outs(%c : memref<${n}x64xf32>) maps [#left, #right, #out] {
  ^bb0(%x: f32, %y: f32):
    %product = arith.mulf %x, %y : f32
    %sum = sched.reduce "add" %product from %zero : f32
    sched.yield %sum : f32
  }
  return
}

func.func @bytes(%a: memref<${n}xf64>, %b: memref<${n}xf64>) {
  sched.kernel [$n] reductions 0 ins(%a : memref<${n}xf64>) outs(%b : memref<${n}xf64>)
      maps [#same, #same] {
  ^bb0(%x: f64):
    %y = arith.negf %x : f64
    sched.yield %y : f64
  }
  return
}
