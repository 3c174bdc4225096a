// argmax and argmin along the rows of a matrix of booleans, or of integers of 8 or 16 bits.
//
// Every instruction set has the maximum of unsigned bytes and of signed 16-bit integers. Flipping
// some bits of each key gives it that order.
#include "Runtime/Foreign.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace loopgrad {
namespace {

/// Orders keys as they are once some bits are flipped. If they are flags, any but zero is a one.
template <typename Key, bool areFlags, int bytes>
class Search {
  typedef Key Vector __attribute__((vector_size(bytes)));
  static constexpr int chains = 4;
  static constexpr int64_t lanes = sizeof(Vector) / sizeof(Key), line = chains * lanes;
  static constexpr int64_t longestBlock = 32 * line;

public:
  explicit Search(Key flip) : flip(flip) {}

  /// One pass finds the first block that holds the maximum, and only that is read again. Blocks
  /// start short, since nothing can beat a key such as the first true flag.
  int64_t firstMaximum(const Key *keys, int64_t count) const {
    const Key *end = keys + count, *winner = keys;
    Key record = rank(*keys), highest = areFlags ? 1 : std::numeric_limits<Key>::max();
    int64_t block = 2 * line;
    for (const Key *start = keys; start < end && record < highest;) {
      int64_t size = std::min(block, end - start);
      if (Key found = maximum(start, size); found > record) {
        record = found;
        winner = start;
      }
      start += size;
      block = std::min(2 * block, longestBlock);
    }
    while (end - winner > line && maximum(winner, line) != record)
      winner += line;
    while (winner + 1 < end && rank(*winner) != record)
      ++winner;
    return winner - keys;
  }

private:
  template <typename Keys>
  void makeRanks(Keys &keys) const {
    if constexpr (areFlags) {
      Keys one = Keys{} + Key(1);
      keys = keys < one ? keys : one;
    }
    keys ^= flip;
  }

  Key rank(Key key) const {
    makeRanks(key);
    return key;
  }

  Key maximum(const Key *keys, int64_t count) const {
    Key found = rank(*keys);
    Vector first = Vector{} + found, best[chains] = {first, first, first, first};
    for (; count >= line; count -= line, keys += line)
#pragma GCC unroll 4
      for (int k = 0; k < chains; ++k) {
        Vector next;
        std::memcpy(&next, keys + k * lanes, sizeof next);
        makeRanks(next);
        best[k] = best[k] > next ? best[k] : next;
      }
#pragma GCC unroll 4
    for (int k = 1; k < chains; ++k)
      best[0] = best[0] > best[k] ? best[0] : best[k];
    Key each[lanes];
    std::memcpy(each, best, sizeof each);
    for (Key key : each)
      found = std::max(found, key);
    for (int64_t k = 0; k < count; ++k)
      found = std::max(found, rank(keys[k]));
    return found;
  }

  Key flip;
};

/// (keys) -> (a position for each row)
template <typename Key, bool areFlags, int bytes>
void searchRows(const Slot *data, Slot *frame) {
  const Key *keys = static_cast<Key *>(frame[0].pointer);
  int64_t rows = frame[1].integer, length = frame[2].integer;
  int64_t *found = static_cast<int64_t *>(frame[3].pointer);
  Search<Key, areFlags, bytes> search(data[0].integer);
  for (int64_t row = 0; length && row < rows; ++row)
    found[row] = search.firstMaximum(keys + row * length, length);
}

#ifdef __x86_64__
template <typename Key, bool areFlags>
__attribute__((target("avx2"), flatten)) void searchRowsWithAvx2(const Slot *data, Slot *frame) {
  searchRows<Key, areFlags, 32>(data, frame);
}
#endif

/// The data are the bits to flip, and the widest vectors to use, in bytes.
template <typename Key, bool areFlags = false>
const char *onRows(Call *, const Slot *data, Slot *frame) {
  auto search = searchRows<Key, areFlags, 16>;
#ifdef __x86_64__
  if (data[1].integer >= 32 && __builtin_cpu_supports("avx2"))
    search = searchRowsWithAvx2<Key, areFlags>;
#endif
  search(data, frame);
  return nullptr;
}

const Registration ofFlags("argmax.1", onRows<uint8_t, true>), ofBytes("argmax.8", onRows<uint8_t>),
    ofWords("argmax.16", onRows<int16_t>);

} // namespace
} // namespace loopgrad
