// The kernels for AVX-512.
#include "Ordering/Vectors.h"

#include <immintrin.h>

namespace loopgrad::ordering {
namespace {

template <typename Key>
struct Lanes {
  using Vector = typename VectorOf<Key, 64>::Type;
  static constexpr int words = sizeof(Key) / 4;

  static unsigned above(Vector a, Vector b) {
    if constexpr (std::is_same_v<Key, double>)
      return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
    else if constexpr (std::is_same_v<Key, float>)
      return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
    else if constexpr (words == 2)
      return _mm512_cmpgt_epi64_mask(__m512i(a), __m512i(b));
    else
      return _mm512_cmpgt_epi32_mask(__m512i(a), __m512i(b));
  }

  static __mmask16 first(int count) { return (1u << count * words) - 1; }

  static Vector loadFirst(const Key *from, int count, Vector fill) {
    return Vector(_mm512_mask_loadu_epi32(__m512i(fill), first(count), from));
  }

  static void storeFirst(Key *to, int count, Vector v) {
    _mm512_mask_storeu_epi32(to, first(count), __m512i(v));
  }

  static void split(Vector v, unsigned upper, Key *to, Key *end) {
    if constexpr (words == 2) {
      __m512i order = _mm512_cvtepu8_epi64(_mm_loadu_si64(bitOrders<1>.orders[upper]));
      __m512i moved = _mm512_permutexvar_epi64(order, __m512i(v));
      _mm512_storeu_si512(to, moved);
      _mm512_storeu_si512(end - 8, moved);
    } else { // Compressing straight into memory is very slow on Zen 4.
      int count = __builtin_popcount(upper);
      _mm512_storeu_si512(to, _mm512_mask_compress_epi32(__m512i(v), ~upper, __m512i(v)));
      storeFirst(end - count, count,
                 Vector(_mm512_mask_compress_epi32(__m512i(v), upper, __m512i(v))));
    }
  }
};

void widened(int64_t *to, int64_t start, const uint8_t *bytes) {
  _mm512_storeu_si512(to, _mm512_cvtepu8_epi64(_mm_loadu_si64(bytes)) + start);
}

} // namespace

const InstructionSet avx512 = instructionSet<Lanes, widened>;

} // namespace loopgrad::ordering
