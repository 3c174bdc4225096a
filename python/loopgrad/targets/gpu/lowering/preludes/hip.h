#include <hip/hip_runtime.h>
#include <math.h>
#pragma clang fp contract(off)
__device__ inline float MULTIPLY(float x, float y) { return x * y; }
__device__ inline double MULTIPLY(double x, double y) { return x * y; }

// For _f16
__device__ inline float from_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
__device__ inline unsigned short to_f16(float x) {
  return __builtin_bit_cast(unsigned short, (_Float16)x);
}
