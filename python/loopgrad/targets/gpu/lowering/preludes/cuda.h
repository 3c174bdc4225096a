#include <math.h>
// These are never fused with an addition, so a value that is computed again has the same bits.
__device__ inline float MULTIPLY(float x, float y) { return __fmul_rn(x, y); }
__device__ inline double MULTIPLY(double x, double y) { return __dmul_rn(x, y); }

// For _f16
__device__ inline float from_f16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
__device__ inline unsigned short to_f16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

// For MMA
#define DECLARE_MMA(threads)
#define PAIR(x, k) "r"(x[k] | (unsigned)x[k + 1] << 16)
#define MMA(type, a, b, c)                                                                         \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 "                    \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                    \
               : PAIR(a, 0), PAIR(a, 2), PAIR(a, 4), PAIR(a, 6), PAIR(b, 0), PAIR(b, 2))
