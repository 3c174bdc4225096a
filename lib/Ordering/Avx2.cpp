// The kernels for AVX2.
#include "Ordering/Vectors.h"

#include <immintrin.h>

namespace loopgrad::ordering {
namespace {

template <typename Key>
struct Lanes {
  using Vector = typename VectorOf<Key, 32>::Type;
  static constexpr int words = sizeof(Key) / 4;

  static unsigned above(Vector a, Vector b) {
    return words == 2 ? _mm256_movemask_pd(__m256d(a > b)) : _mm256_movemask_ps(__m256(a > b));
  }

  static __m256i first(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * words),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }

  static Vector loadFirst(const Key *from, int count, Vector fill) {
    __m256i found = _mm256_maskload_epi32(reinterpret_cast<const int *>(from), first(count));
    return Vector(found | (__m256i(fill) & ~first(count)));
  }

  static void storeFirst(Key *to, int count, Vector v) {
    _mm256_maskstore_epi32(reinterpret_cast<int *>(to), first(count), __m256i(v));
  }

  static void split(Vector v, unsigned upper, Key *to, Key *end) {
    __m256i order = _mm256_cvtepu8_epi32(_mm_loadu_si64(bitOrders<words>.orders[upper]));
    __m256i moved = _mm256_permutevar8x32_epi32(__m256i(v), order);
    _mm256_storeu_si256(reinterpret_cast<__m256i *>(to), moved);
    _mm256_storeu_si256(reinterpret_cast<__m256i *>(end) - 1, moved);
  }
};

void widened(int64_t *to, int64_t start, const uint8_t *bytes) {
  __m128i all = _mm_loadu_si64(bytes);
  auto *halves = reinterpret_cast<__m256i *>(to);
  _mm256_storeu_si256(halves, _mm256_cvtepu8_epi64(all) + start);
  _mm256_storeu_si256(halves + 1, _mm256_cvtepu8_epi64(_mm_srli_si128(all, 4)) + start);
}

} // namespace

const InstructionSet avx2 = instructionSet<Lanes, widened>;

} // namespace loopgrad::ordering
