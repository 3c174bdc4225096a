typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
#define HEAP
#define SHARED
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER() __syncthreads()
#define DECLARE_SHARED(size) __shared__ __attribute__((aligned(16))) char shared[size]
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_ulong __double_as_longlong
template <typename T, int A> struct __attribute__((aligned(A), may_alias)) stored { T x; };

// For vec<
template <typename T, int N> struct vec { T s[N]; };
#define BY_LANES(name, formula, ...)                                                               \
  template <typename T, int N, typename V = vec<T, N>>                                             \
  __device__ V name(vec<T, N> a, ##__VA_ARGS__) {                                                  \
    _Pragma("unroll") for (int k = 0; k < N; ++k) a.s[k] = formula;                                \
    return a;                                                                                      \
  }
BY_LANES(operator-, -a.s[k])
BY_LANES(operator+, a.s[k] + b.s[k], vec<T, N> b)
BY_LANES(operator-, a.s[k] - b.s[k], vec<T, N> b)
BY_LANES(operator/, a.s[k] / b.s[k], vec<T, N> b)
BY_LANES(MULTIPLY, MULTIPLY(a.s[k], b.s[k]), vec<T, N> b)
BY_LANES(fma, fma(a.s[k], b.s[k], c.s[k]), vec<T, N> b, vec<T, N> c)

// For _bf16
__device__ inline float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
__device__ inline ushort to_bf16(float x) {
  uint bits = as_uint(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// For add_atomically
#define add_atomically_f32(place, x) atomicAdd((float *)(place), x)
#define add_atomically_f64(place, x) atomicAdd((double *)(place), x)
#define add_atomically_i32(place, x) atomicAdd((uint *)(place), x)
#define add_atomically_i64(place, x) atomicAdd((unsigned long long *)(place), x)
