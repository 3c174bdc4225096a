// What compiled code sees of the runtime. python/loopgrad/targets/cpu/abi.py is the other side.
#pragma once

#include <cstdint>

namespace loopgrad {

struct Call;
struct TapeChunk;

/// A tape, in the compiled function's frame and zeroed on entry. Compiled code moves the cursor
/// itself, and calls the runtime when it reaches either end of a chunk.
struct Tape {
  char *cursor, *begin, *end;
  TapeChunk *chunk;
};

/// One iteration of a parallel loop. `scratch` is the running thread's staging memory.
using Task = void (*)(void *captures, int64_t iteration, void *scratch);

constexpr int64_t scratchBytes = 4 << 20;

/// The first member of a Call. A service that fails does not return: it ends the call.
struct Services {
  void *(*allocate)(Call *, int64_t bytes);
  void (*release)(Call *, void *buffer);
  void (*fail)(Call *, int64_t check);
  void (*poll)(Call *);
  void (*parallel)(Call *, Task, void *captures, int64_t iterations);
  void (*resetTape)(Call *, Tape *);
  void (*advanceTape)(Call *, Tape *, int64_t bytes);
  void (*retreatTape)(Call *, Tape *);
  void *scratch;
};

/// A scalar fills one slot. An array is a pointer to dense row-major data, then one slot for each
/// dynamic extent. Result arrays come from `allocate`, and pass to the caller.
union Slot {
  int64_t integer;
  int32_t integer32;
  uint8_t boolean;
  double real;
  float real32;
  void *pointer;
};

using Entry = void (*)(Call *, const Slot *arguments, Slot *results);

} // namespace loopgrad
