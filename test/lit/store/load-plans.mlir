// RUN: rm -rf %t
// RUN: env LOOPGRAD_CACHE_DIR=%t loopgrad store import %S/../../python/released/earlier/store.jsonl
// RUN: env LOOPGRAD_CACHE_DIR=%t loopgrad-opt %s %{choose-plans} \
// RUN:   --load-plans="target=avx2 threads=2" | FileCheck %s
// RUN: env LOOPGRAD_CACHE_DIR=%t loopgrad-opt %s %{choose-plans} \
// RUN:   --load-plans="target=avx2 threads=3" | FileCheck %s --check-prefix=OTHER
// RUN: not loopgrad-opt %s --load-plans 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not loopgrad-opt %s %{choose-plans} --load-plans='plans="1-a: lanes = 4"' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=MALFORMED

#a = affine_map<(i, j, k) -> (i, k)>
#b = affine_map<(i, j, k) -> (k, j)>
#c = affine_map<(i, j, k) -> (i, j)>

// CHECK: sched.kernel {{.*}} lanes = 4
// OTHER: sched.kernel {{.*}} lanes = 8
// MALFORMED: option 'plans' of --load-plans: the plan has no 'order'
// EARLY: run --plan-buffers and --choose-plans first
func.func @pinned(%a: memref<61x83xf32>, %b: memref<83x97xf32>, %c: memref<61x97xf32>) {
  %zero = arith.constant 0.0 : f32
  sched.kernel [61, 97, 83] reductions 1 ins(%a, %b : memref<61x83xf32>, memref<83x97xf32>)
      outs(%c : memref<61x97xf32>) maps [#a, #b, #c] {
  ^bb0(%p: f32, %q: f32):
    %product = arith.mulf %p, %q : f32
    %sum = sched.reduce add %product from %zero : f32
    sched.yield %sum : f32
  }
  return
}
