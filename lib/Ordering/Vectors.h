// The kernels, for the vectors of any instruction set.
//
// Nothing here may call an inline function that other files use too, such as std::min: the linker
// could keep the copy that needs instructions which the machine lacks.
//
// An instruction set is a class template `Lanes<Key>`, with these static members:
//
//   Vector                    A vector of keys
//   above(a, b)               A bit for each lane where a > b
//   loadFirst(from, n, fill)  The first n lanes from memory, and the others from `fill`
//   storeFirst(to, n, v)      Stores the first n lanes
//   split(v, upper, to, end)  Stores the lanes without a bit of `upper` from `to`, in order, and
//                             the others up to `end`. It may overwrite a vector's room at each.
#pragma once

#include "Ordering/Kernels.h"

#include <type_traits>
#include <utility>

#define ALWAYS_INLINE inline __attribute__((always_inline))

namespace loopgrad::ordering {
namespace {

/// For each byte, the numbers of its clear bits and then of its set bits. With `width` 2, each of
/// four bits stands for two neighbouring numbers.
template <int width>
struct BitOrders {
  constexpr BitOrders() : orders() {
    for (int bits = 0; bits < 1 << 8 / width; ++bits)
      for (int wanted = 0, next = 0; wanted < 2; ++wanted)
        for (int k = 0; k < 8; ++k)
          if ((bits >> k / width & 1) == wanted)
            orders[bits][next++] = k;
  }

  uint8_t orders[1 << 8 / width][8];
};

template <int width>
constexpr BitOrders<width> bitOrders;

template <typename Key, int bytes>
struct VectorOf {
  typedef Key Type __attribute__((vector_size(bytes)));
};

template <template <typename> class Lanes, typename Key>
struct Vectorized {
  using Set = Lanes<Key>;
  using Vector = typename Set::Vector;
  static constexpr int lanes = sizeof(Vector) / sizeof(Key), mostRows = 16;
  static constexpr unsigned allLanes = (1u << lanes) - 1;
  static constexpr bool isFloat = std::is_floating_point_v<Key>;
  static constexpr Key highest =
      isFloat ? Key(__builtin_inf()) : Key(~uint64_t(0) >> (65 - 8 * sizeof(Key)));
  static constexpr std::make_integer_sequence<int, lanes> eachLane{};

  static ALWAYS_INLINE Vector load(const Key *from) {
    Vector found;
    __builtin_memcpy(&found, from, sizeof found);
    return found;
  }

  static ALWAYS_INLINE Vector splat(Key key) { return key - Vector{}; }
  static ALWAYS_INLINE Vector min(Vector a, Vector b) { return a < b ? a : b; }
  static ALWAYS_INLINE Vector max(Vector a, Vector b) { return a > b ? a : b; }

  /// Each lane takes the one whose number differs from its own in the bits of `flip`.
  template <int flip, int... k>
  static ALWAYS_INLINE Vector flipped(Vector v, std::integer_sequence<int, k...>) {
    return Vector{v[k ^ flip]...};
  }

  /// `set` in the lanes whose number has this bit, and `clear` in the others.
  template <int bit, int... k>
  static ALWAYS_INLINE Vector blend(Vector clear, Vector set, std::integer_sequence<int, k...>) {
    return Vector{(k & bit ? set : clear)[k]...};
  }

  template <int half, int... k>
  static ALWAYS_INLINE Vector interleave(Vector a, Vector b, std::integer_sequence<int, k...>) {
    return Vector{(k % 2 ? b : a)[(k + half * lanes) / 2]...};
  }

  // Batcher's bitonic network, on `rows` vectors. Key i is in lane i / rows of row i % rows, so
  // most steps compare whole rows and need no shuffle.

  /// Orders each key i with the key i ^ flip, of which `top` is the highest bit.
  template <int rows, int flip, int top>
  static ALWAYS_INLINE void exchange(Vector *v) {
#pragma GCC unroll 16
    for (int row = 0; row < rows; ++row) {
      int other = row ^ flip % rows;
      if (other < row)
        continue;
      Vector partner = flipped<flip / rows>(v[other], eachLane);
      Vector low = min(v[row], partner), high = max(v[row], partner);
      v[other] = flipped<flip / rows>(blend<top / rows>(high, low, eachLane), eachLane);
      v[row] = blend<top / rows>(low, high, eachLane);
    }
  }

  template <int rows, int distance>
  static ALWAYS_INLINE void merge(Vector *v) {
    if constexpr (distance > 0) {
      exchange<rows, distance, distance>(v);
      merge<rows, distance / 2>(v);
    }
  }

  template <int rows, int length>
  static ALWAYS_INLINE void sortRuns(Vector *v) {
    if constexpr (length > 1) {
      sortRuns<rows, length / 2>(v);
      exchange<rows, length - 1, length / 2>(v);
      merge<rows, length / 4>(v);
    }
  }

  /// Puts the keys in the order of memory, by perfect shuffles.
  template <int rows, int remaining = rows>
  static ALWAYS_INLINE void transpose(Vector *v) {
    if constexpr (remaining > 1) {
      Vector mixed[rows];
#pragma GCC unroll 16
      for (int row = 0; row < rows / 2; ++row) {
        mixed[2 * row] = interleave<0>(v[row], v[row + rows / 2], eachLane);
        mixed[2 * row + 1] = interleave<1>(v[row], v[row + rows / 2], eachLane);
      }
#pragma GCC unroll 16
      for (int row = 0; row < rows; ++row)
        v[row] = mixed[row];
      transpose<rows, remaining / 2>(v);
    }
  }

  /// How many of a row's lanes hold keys.
  static ALWAYS_INLINE int filled(int64_t count, int row) {
    int64_t rest = count - row * lanes;
    return rest < 0 ? 0 : rest > lanes ? lanes : rest;
  }

  template <int rows = mostRows>
  static void network(const Key *from, Key *to, int64_t count) {
    if constexpr (rows > 1)
      if (count <= rows / 2 * lanes)
        return network<rows / 2>(from, to, count);
    Vector v[rows];
#pragma GCC unroll 16
    for (int row = 0; row < rows; ++row)
      v[row] = row < rows / 2
                   ? load(from + row * lanes)
                   : Set::loadFirst(from + row * lanes, filled(count, row), splat(highest));
    sortRuns<rows, rows * lanes>(v);
    transpose<rows>(v);
#pragma GCC unroll 16
    for (int row = 0; row < rows; ++row)
      if (row < rows / 2)
        __builtin_memcpy(to + row * lanes, &v[row], sizeof(Vector));
      else
        Set::storeFirst(to + row * lanes, filled(count, row), v[row]);
  }

  // Partitions.

  template <bool takesEqual>
  static int64_t partitionFew(Key *keys, int64_t count, Key pivot) {
    int64_t front = 0;
    for (int64_t k = 0; k < count; ++k) { // A branch on the key could not be predicted.
      Key key = keys[k];
      keys[k] = keys[front];
      keys[front] = key;
      front += takesEqual ? key <= pivot : key < pivot;
    }
    return front;
  }

  /// A block from each end is set aside, which leaves room to write at both. Each further block is
  /// read from the end that has less room.
  template <bool takesEqual>
  static int64_t partition(Key *keys, int64_t count, Key pivot) {
    constexpr int rows = mostRows / 2, block = rows * lanes;
    if (count < 2 * block)
      return partitionFew<takesEqual>(keys, count, pivot);
    Key *front = keys, *back = keys + count, *unread = front + block, *unreadEnd = back - block;
    auto place = [&, pivots = splat(pivot)](Vector v, int valid) __attribute__((always_inline)) {
      unsigned upper = takesEqual ? Set::above(v, pivots) : ~Set::above(pivots, v);
      upper &= (1u << valid) - 1;
      Set::split(v, upper, front, back);
      int moved = __builtin_popcount(upper);
      front += valid - moved;
      back -= moved;
    };
    Vector aside[3 * rows];
    auto read = [](Vector *to, const Key *from) __attribute__((always_inline)) {
#pragma GCC unroll 16
      for (int row = 0; row < rows; ++row)
        to[row] = load(from + row * lanes);
    };
    read(aside, keys);
    read(aside + rows, unreadEnd);
    while (unreadEnd - unread >= block) {
      int64_t fromFront = -int64_t(unread - front <= back - unreadEnd);
      Vector v[rows];
      read(v, unreadEnd - block + (fromFront & (unread - unreadEnd + block)));
      unread += fromFront & block;
      unreadEnd -= ~fromFront & block;
#pragma GCC unroll 16
      for (int row = 0; row < rows; ++row)
        place(v[row], lanes);
    }
    read(aside + 2 * rows, unread);
    int64_t rest = unreadEnd - unread, whole = 2 * rows + rest / lanes;
    place(aside[whole], rest % lanes);
    for (int64_t row = 0; row < whole; ++row)
      place(aside[row], lanes);
    return front - keys;
  }

  // Plain loops, which the C++ compiler vectorizes.

  static Specials copy(const Key *__restrict from, Key *__restrict to, int64_t count) {
    using Bits = std::conditional_t<sizeof(Key) == 8, uint64_t, uint32_t>;
    Bits nan = 0, negativeZero = 0;
    for (int64_t k = 0; k < count; ++k) {
      Key key = to[k] = from[k];
      Bits bits;
      __builtin_memcpy(&bits, &key, sizeof key);
      nan |= key != key;
      negativeZero |= isFloat && bits == Bits(1) << (8 * sizeof key - 1);
    }
    return {nan != 0, negativeZero != 0};
  }

  static int pack(const Key *__restrict from, int64_t *__restrict to, int64_t count,
                  int positionBits) {
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (int64_t k = 0; k < count; ++k) {
      int64_t number = ordinal(from[k]);
      least = number < least ? number : least;
      most = number > most ? number : most;
    }
    Packing packing(least, most, positionBits);
    for (int64_t k = 0; k < count; ++k)
      to[k] = packing.packed(ordinal(from[k]), k);
    return packing.dropped;
  }

  // Extrema.

  template <bool isMax>
  struct Extremum {
    static ALWAYS_INLINE Vector best(Vector a, Vector b) { return isMax ? max(a, b) : min(a, b); }

    static ALWAYS_INLINE unsigned beats(Vector a, Vector b) {
      return isMax ? Set::above(a, b) : Set::above(b, a);
    }

    template <int distance = lanes / 2>
    static ALWAYS_INLINE Vector inAllLanes(Vector v) {
      if constexpr (distance > 0)
        return inAllLanes<distance / 2>(best(v, flipped<distance>(v, eachLane)));
      return v;
    }

    static int64_t ofFew(const Key *keys, int64_t count) {
      int64_t found = 0;
      for (int64_t k = 1; k < count && keys[found] == keys[found]; ++k)
        if (isMax ? !(keys[k] <= keys[found]) : !(keys[k] >= keys[found]))
          found = k;
      return found;
    }

    /// One pass finds the first block that holds the extremum, and only that is read again.
    static int64_t position(const Key *keys, int64_t count) {
      constexpr int64_t block = 64 * lanes;
      if (count < lanes)
        return ofFew(keys, count);
      const Key *end = keys + count, *last = end - lanes, *winner = keys;
      Vector record = splat(*keys);
      for (const Key *start = keys; start < end; start += block) {
        const Key *stop = end - start < block ? end : start + block, *at = start;
        Vector found = load(stop - lanes), sum = found; // A NaN makes the sum NaN.
        for (; stop - at >= 4 * lanes; at += 4 * lanes) {
          Vector a = load(at), b = load(at + lanes);
          Vector c = load(at + 2 * lanes), d = load(at + 3 * lanes);
          found = best(found, best(best(a, b), best(c, d)));
          if constexpr (isFloat)
            sum += (a + b) + (c + d);
        }
        for (; stop - at >= lanes; at += lanes) {
          found = best(found, load(at));
          if constexpr (isFloat)
            sum += load(at);
        }
        if constexpr (isFloat)
          if ((Set::above(sum, splat(0)) | Set::above(splat(1), sum)) != allLanes)
            for (at = start; at < stop; ++at)
              if (*at != *at)
                return at - keys;
        if (beats(found, record)) {
          record = inAllLanes(found);
          winner = start;
        }
      }
      for (;; winner += lanes) {
        winner = winner < last ? winner : last;
        if (unsigned equal = ~beats(record, load(winner)) & allLanes)
          return winner - keys + __builtin_ctz(equal);
      }
    }
  };

  static constexpr Kernels<Key> kernels = {mostRows * lanes,
                                           network<>,
                                           partition<false>,
                                           partition<true>,
                                           copy,
                                           pack,
                                           Extremum<true>::position,
                                           Extremum<false>::position};
};

/// `widened` is a function that writes eight positions: a start, plus each of eight bytes.
template <auto widened>
int64_t nonzero(const uint8_t *mask, int64_t count, int64_t *to, int64_t room) {
  int64_t k = 0, found = 0;
  for (; k + 64 <= count; k += 64) {
    uint64_t words[8], any = 0;
    __builtin_memcpy(words, mask + k, sizeof words);
    for (uint64_t word : words)
      any |= word;
    if (!any)
      continue;
    int64_t spare[64], *next = room - found < 64 ? spare : to + found, *first = next;
#pragma GCC unroll 8
    for (int n = 0; n < 8; ++n) {
      constexpr uint64_t ones = 0x0101010101010101, low = 0x7f * ones;
      uint64_t isSet = (((words[n] & low) + low) | words[n]) >> 7 & ones;
      unsigned bits = isSet * 0x0102040810204080 >> 56;
      widened(next, k + 8 * n, bitOrders<1>.orders[bits ^ 0xff]);
      next += isSet * ones >> 56;
    }
    if (first != spare)
      found += next - first;
    else
      for (; first < next && found < room; ++first)
        to[found++] = *first;
  }
  for (; k < count && found < room; ++k) {
    to[found] = k;
    found += mask[k] != 0;
  }
  return found;
}

template <template <typename> class Lanes, auto widened>
constexpr InstructionSet instructionSet = {
    Vectorized<Lanes, double>::kernels, Vectorized<Lanes, float>::kernels,
    Vectorized<Lanes, int64_t>::kernels, Vectorized<Lanes, int32_t>::kernels, nonzero<widened>};

} // namespace
} // namespace loopgrad::ordering
