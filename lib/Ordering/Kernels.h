// The inner loops of sorting and searching. Each instruction set has its own build of them.
#pragma once

#include <cstdint>

namespace loopgrad::ordering {

/// The floats that comparisons alone cannot put in order.
struct Specials {
  bool nan, negativeZero;
};

template <typename Key>
struct Kernels {
  /// The most keys that `network` takes.
  int64_t networkSize;
  /// Sorts keys without a NaN. `to` may be `from`. A zero may come out with another zero's sign.
  void (*network)(const Key *from, Key *to, int64_t count);
  /// Moves the keys below the pivot to the front, and returns how many they are.
  int64_t (*below)(Key *keys, int64_t count, Key pivot);
  /// The same, for the keys that are not above the pivot.
  int64_t (*upTo)(Key *keys, int64_t count, Key pivot);
  /// Copies keys, and says what they hold.
  Specials (*copy)(const Key *from, Key *to, int64_t count);
  /// Writes `packed` of each key and its position. Returns the `Packing::dropped` that it chose.
  int (*pack)(const Key *from, int64_t *to, int64_t count, int positionBits);
  /// Where the first NaN is, or else the first maximum or minimum. There must be a key.
  int64_t (*argmax)(const Key *keys, int64_t count);
  int64_t (*argmin)(const Key *keys, int64_t count);
};

struct InstructionSet : Kernels<double>, Kernels<float>, Kernels<int64_t>, Kernels<int32_t> {
  /// Writes the positions of the true elements of a mask, up to `room` of them. Returns how many.
  int64_t (*nonzero)(const uint8_t *mask, int64_t count, int64_t *to, int64_t room);
};

extern const InstructionSet baseline, avx2, avx512;

// What follows is compiled for several instruction sets, so the linker must not merge its copies.
namespace {

/// An integer that is ordered as its key is. Zeros are equal, and NaN comes last.
template <typename Key>
int64_t ordinal(Key key) {
  return key;
}

template <typename Bits, typename Float>
int64_t ordinalOfFloat(Float key, Bits infinity) {
  Bits bits;
  __builtin_memcpy(&bits, &key, sizeof key);
  Bits size = bits & ~(Bits(1) << (8 * sizeof key - 1));
  return size > infinity ? infinity + 1 : bits < 0 ? -size : size;
}

inline int64_t ordinal(float key) { return ordinalOfFloat<int32_t>(key, 0xffLL << 23); }
inline int64_t ordinal(double key) { return ordinalOfFloat<int64_t>(key, 0x7ffLL << 52); }

inline int bitWidth(uint64_t number) { return number ? 64 - __builtin_clzll(number) : 0; }

/// Puts a key's leading bits and its position in one non-negative integer. Sorting those is a
/// stable sort by the leading bits.
struct Packing {
  Packing(int64_t lowest, int64_t highest, int positionBits)
      : lowest(lowest), positionBits(positionBits),
        dropped(bitWidth(uint64_t(highest) - lowest) + positionBits - 63) {
    dropped = dropped < 0 ? 0 : dropped;
  }

  int64_t packed(int64_t ordinal, int64_t position) const {
    return (uint64_t(ordinal) - lowest) >> dropped << positionBits | position;
  }

  int64_t lowest;
  int positionBits;
  /// How many of a key's last bits do not fit.
  int dropped;
};

} // namespace
} // namespace loopgrad::ordering
