// The arithmetic of binomial checkpointing (Griewank and Walther, "Algorithm 799: Revolve").
//
// `slots` counts the checkpoint at the start too. A repetition is one more run of a segment, not
// counting the run that tapes it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace loopgrad::binomial {

/// The most segments that can be reversed: `slots + repetitions` choose `slots`.
inline double reach(int64_t slots, int64_t repetitions) {
  double count = repetitions >= 0;
  for (int64_t k = 1; k <= std::min(slots, repetitions); ++k)
    count = count * double(std::max(slots, repetitions) + k) / double(k);
  return count;
}

inline int64_t repetitions(int64_t segments, int64_t slots) {
  if (slots == 1)
    return segments - 1;
  int64_t count = 0;
  for (double reached = 1; reached < double(segments); ++count)
    reached = reached * double(slots + count + 1) / double(count + 1);
  return count;
}

/// Of two or more segments, how many to run before the next checkpoint.
inline int64_t advance(int64_t segments, int64_t slots) {
  int64_t fewer = repetitions(segments, slots) - 1;
  double most = std::min(reach(slots, fewer), double(segments) - reach(slots - 1, fewer));
  return std::max<int64_t>(1, int64_t(most));
}

/// How many segments are run without taping, in all.
inline double cost(int64_t segments, int64_t slots) {
  int64_t most = repetitions(segments, slots);
  return double(most) * double(segments) - reach(slots + 1, most - 1);
}

} // namespace loopgrad::binomial
