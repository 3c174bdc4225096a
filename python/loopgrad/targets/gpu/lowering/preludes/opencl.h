#pragma OPENCL FP_CONTRACT OFF
#define HEAP __global
#define SHARED __local
#define THREAD get_local_id(0)
#define BLOCK get_group_id(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define DECLARE_SHARED(size) __local char shared[size] __attribute__((aligned(16)))
#define MULTIPLY(x, y) ((x) * (y))

// For double
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

// For _f16 MMA
// Not by vload_half on a private ushort, which PoCL miscompiles for AVX2.
float from_f16(ushort bits) {
  uint rest = bits & 0x7FFF;
  uint wide = rest < 0x400 ? as_uint(rest * 0x1p-24f)
                           : (rest << 13) + (rest < 0x7C00 ? 0x38000000 : 0x70000000);
  return as_float(wide | (uint)(bits & 0x8000) << 16);
}
ushort to_f16(float x) {
  uint rest = as_uint(x) & 0x7FFFFFFF;
  uint small = as_uint(as_float(rest) + 0.5f) - 0x3F000000;
  uint normal = min((rest - 0x38000000 + 0xFFF + (rest >> 13 & 1)) >> 13, 0x7C00u);
  return (x != x ? 0x7E00 : rest < 0x38800000 ? small : normal) | as_uint(x) >> 16 & 0x8000;
}

// For _bf16 MMA
float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
ushort to_bf16(float x) {
  uint bits = as_uint(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// For add_atomically_f32
void add_atomically_f32(__global char *place, float x) {
  volatile __global uint *bits = (volatile __global uint *)place;
  uint seen = *bits, old;
  do
    old = seen;
  while ((seen = atomic_cmpxchg(bits, old, as_uint(as_float(old) + x))) != old);
}

// For add_atomically_f64 add_atomically_i64
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

// For add_atomically_f64
void add_atomically_f64(__global char *place, double x) {
  volatile __global ulong *bits = (volatile __global ulong *)place;
  ulong seen = *bits, old;
  do
    old = seen;
  while ((seen = atom_cmpxchg(bits, old, as_ulong(as_double(old) + x))) != old);
}

// For add_atomically_i
#define add_atomically_i32(place, x) atomic_add((volatile __global uint *)(place), x)
#define add_atomically_i64(place, x) atom_add((volatile __global ulong *)(place), x)

// For MMA
// What a warp's mma.sync of the shape m16n8k16 does, so that such code can run without one.
#define DECLARE_MMA(threads) __local ushort fragments[threads * 12]
#define MMA(type, a, b, c)                                                                         \
  {                                                                                                \
    int group = THREAD % 32 / 4, pair = THREAD % 4 * 2;                                            \
    __local ushort *left = fragments + THREAD / 32 * 384, *right = left + 256;                     \
    BARRIER();                                                                                     \
    for (int k = 0; k < 8; ++k)                                                                    \
      left[(group + (k & 2) * 4) * 16 + pair + (k & 1) + (k & 4) * 2] = a[k];                      \
    for (int k = 0; k < 4; ++k)                                                                    \
      right[group * 16 + pair + (k & 1) + (k & 2) * 4] = b[k];                                     \
    BARRIER();                                                                                     \
    for (int k = 0; k < 64; ++k)                                                                   \
      c[k & 3] += from_##type(left[(group + (k & 2) * 4) * 16 + k / 4]) *                          \
                  from_##type(right[(pair + (k & 1)) * 16 + k / 4]);                               \
  }
