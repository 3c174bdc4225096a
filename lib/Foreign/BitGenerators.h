// NumPy's bit generators, on a state that is an array of compiled code.
// python/loopgrad/runtime/generators.py converts that from and to NumPy's own.
#pragma once

#include <cstdint>

namespace loopgrad {

/// The start of a state. The words of the bit generator itself follow it.
struct RandomState {
  uint64_t hasHalf, half; // The unused 32 bits of the last 64.
  uint64_t hasGauss;      // The unused one of the last two legacy normal deviates.
  double gauss;
  uint64_t position; // In the block that is generated at once, if there is one.

  uint64_t *words() { return reinterpret_cast<uint64_t *>(this + 1); }
};

/// NumPy's `bitgen_t`, which its distributions take.
struct BitGenerator {
  RandomState *state;
  uint64_t (*next64)(RandomState *);
  uint32_t (*next32)(RandomState *);
  double (*nextDouble)(RandomState *);
  uint64_t (*nextRaw)(RandomState *);

  double uniform() { return nextDouble(state); }
};

/// `kind` is a position in `ENGINES` of generators.py.
BitGenerator bitGenerator(int64_t kind, void *state);

} // namespace loopgrad
