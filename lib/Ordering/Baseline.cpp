// The kernels for any CPU, on vectors of 16 bytes.
#include "Ordering/Vectors.h"

namespace loopgrad::ordering {
namespace {

template <typename Key>
struct Lanes {
  using Vector = typename VectorOf<Key, 16>::Type;
  static constexpr int lanes = 16 / sizeof(Key);

  static unsigned above(Vector a, Vector b) {
    unsigned bits = 0;
    for (int k = 0; k < lanes; ++k)
      bits |= unsigned(a[k] > b[k]) << k;
    return bits;
  }

  static Vector loadFirst(const Key *from, int count, Vector fill) {
    for (int k = 0; k < count; ++k)
      fill[k] = from[k];
    return fill;
  }

  static void storeFirst(Key *to, int count, Vector v) {
    for (int k = 0; k < count; ++k)
      to[k] = v[k];
  }

  static void split(Vector v, unsigned upper, Key *to, Key *end) {
    for (int k = 0; k < lanes; ++k) {
      *to = end[-1] = v[k];
      to += ~upper >> k & 1;
      end -= upper >> k & 1;
    }
  }
};

void widened(int64_t *to, int64_t start, const uint8_t *bytes) {
  for (int k = 0; k < 8; ++k)
    to[k] = start + bytes[k];
}

} // namespace

const InstructionSet baseline = instructionSet<Lanes, widened>;

} // namespace loopgrad::ordering
