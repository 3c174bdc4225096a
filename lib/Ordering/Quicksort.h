// Sorting and selection on one thread, with the kernels of some instruction set.
#pragma once

#include "Ordering/Kernels.h"

#include <algorithm>

namespace loopgrad::ordering {

template <typename Key>
struct Range {
  Key *begin, *end;

  int64_t size() const { return end - begin; }
};

/// No key may be a NaN.
template <typename Key>
struct Quicksort {
  using Keys = Range<Key>;

  /// Partitions a range near the key of some rank. Returns the keys between its two parts, which
  /// are in their final places. Each part is smaller than the whole.
  Keys split(Keys keys, int64_t rank) const {
    Key pivot = pivotFor(keys, rank);
    Key *cut = keys.begin + kernels.upTo(keys.begin, keys.size(), pivot);
    if (cut != keys.end)
      return {cut, cut};
    return {keys.begin + kernels.below(keys.begin, keys.size(), pivot), cut};
  }

  void sort(Keys keys) const { sort(keys, depthLimit(keys)); }

  /// Partitions a range at one key. Returns the keys around it that are in their final places.
  Keys select(Keys keys, Key *wanted) const {
    for (int depth = depthLimit(keys); depth && keys.size() > kernels.networkSize; --depth) {
      Keys middle = split(keys, wanted - keys.begin);
      if (wanted < middle.begin)
        keys.end = middle.begin;
      else if (wanted >= middle.end)
        keys.begin = middle.end;
      else
        return middle;
    }
    sort(keys);
    return keys;
  }

  /// Partitions a range at each of some rising ranks, counted from `origin`. After each selection,
  /// `settle(keys, placed)` may put more keys in their final places, and returns all that are.
  template <typename Settle>
  void selectEach(Keys keys, Key *origin, Range<const int64_t> ranks, Settle settle) const {
    ranks.begin = std::lower_bound(ranks.begin, ranks.end, keys.begin - origin);
    ranks.end = std::lower_bound(ranks.begin, ranks.end, keys.end - origin);
    if (!ranks.size())
      return;
    const int64_t *middle = ranks.begin + ranks.size() / 2;
    int64_t rank = std::clamp<int64_t>(*middle, keys.begin - origin, keys.end - origin - 1);
    Keys placed = settle(keys, select(keys, origin + rank));
    selectEach({keys.begin, placed.begin}, origin, {ranks.begin, middle}, settle);
    selectEach({placed.end, keys.end}, origin, {middle + 1, ranks.end}, settle);
  }

  const Kernels<Key> &kernels;

private:
  /// Only keys that defeat the choice of pivots need more partitions than this, one inside another.
  static int depthLimit(Keys keys) { return 2 * bitWidth(keys.size()); }

  void sort(Keys keys, int depth) const {
    for (; keys.size() > kernels.networkSize; --depth) {
      if (!depth)
        return std::sort(keys.begin, keys.end);
      Keys middle = split(keys, keys.size() / 2);
      sort({keys.begin, middle.begin}, depth - 1);
      keys.begin = middle.end;
    }
    kernels.network(keys.begin, keys.begin, keys.size());
  }

  static Key median(Key a, Key b, Key c) {
    return std::max(std::min(a, b), std::min(std::max(a, b), c));
  }

  /// Tukey's ninther, for a small range. Otherwise it is a key of a sorted sample, a little nearer
  /// to the middle than the rank, so that the rank is likely to fall in the smaller part.
  Key pivotFor(Keys keys, int64_t rank) const {
    if (keys.size() < 1024) {
      int64_t step = keys.size() / 9;
      auto ofThird = [&](Key *at) { return median(at[0], at[3 * step], at[6 * step]); };
      Key *first = keys.begin + step / 2;
      return median(ofThird(first), ofThird(first + step), ofThird(first + 2 * step));
    }
    Key sample[128];
    int64_t count = keys.size() < 8192 ? 16 : std::min<int64_t>(128, kernels.networkSize);
    int64_t step = keys.size() / count;
    uint32_t noise = keys.size(); // Evenly spaced keys of periodic data could all be alike.
    for (int64_t k = 0; k < count; ++k) {
      noise = noise * 1664525 + 1013904223;
      sample[k] = keys.begin[k * step + (uint64_t(noise) * uint32_t(step) >> 32)];
    }
    kernels.network(sample, sample, count);
    return sample[count / 16 + rank * (count - count / 8) / keys.size()];
  }
};

} // namespace loopgrad::ordering
