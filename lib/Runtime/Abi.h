// What compiled code sees of the runtime. python/loopgrad/targets/cpu/lowering/abi.py is the other
// side.
//
// Exported artifacts rely on these layouts, so they only grow at their ends.
#pragma once

#include <cstdint>

namespace loopgrad {

class Budget;
struct Call;
union Slot;
struct TapeChunk;

/// A tape, in the compiled function's frame and zeroed on entry. Compiled code moves the cursor
/// itself, and calls the runtime when it reaches either end of a chunk.
struct Tape {
  char *cursor, *begin, *end;
  TapeChunk *chunk;
};

/// The attributes of a `diff.budget`. Each loop's parent follows them in memory.
struct BudgetSettings {
  int64_t check; // The number of the check that reports it too small.
  int64_t memory, shares, isSoft, segment;
  int64_t isAlone; // Whether no other gradient in the call can turn out to need more.
  int64_t loops;
};

/// The results of `diff.task`.
struct SweepTask {
  int64_t save, first, last, taping;
};

/// The operands of a `sched.journal`. A WindowAxis for each axis follows them in memory.
struct Window {
  char *data;
  int64_t itemsize, rank;
};

/// The window has `count` positions along it. Negative ones count from the end, and it stops at
/// the first that is out of bounds.
struct WindowAxis {
  int64_t extent, stride; // The array's, in elements.
  int64_t start, count, step;
};

/// The arrays that an op of a tiled loop touches. So many `Footprint`s follow in memory.
struct Footprints {
  int64_t count;
};

/// Along `axis`, iteration `i` of a loop keeps to `size` positions from `i * advance`. With an axis
/// of -1, each iteration may touch all of the array.
struct FootprintPart {
  int64_t axis, advance, size;
};

/// A FootprintAxis for each axis follows it in memory.
struct Footprint {
  int64_t slot; // Which of the op's captures points to the array.
  int64_t itemsize, isWritten, rank;
  FootprintPart rows, columns; // For the outer and the inner loop.
  int64_t lead; // The elements from the start of a row of its buffer to the array. -1 if unknown.
};

struct FootprintAxis {
  int64_t extent, stride; // In elements.
};

/// One iteration of a parallel loop. `scratch` is the running thread's staging memory.
using Task = void (*)(void *captures, int64_t iteration, void *scratch);

/// One iteration of a parallel loop whose body uses the services, through the Call that it is
/// given.
using Job = void (*)(Call *, void *captures, int64_t iteration);

/// Some iterations of a deferred nest of two loops.
using Deferred = void (*)(Call *, const Slot *captures, int64_t firstRow, int64_t endRow,
                          int64_t firstColumn, int64_t endColumn);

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
  void (*trimTape)(Call *, Tape *);
  void (*note)(Call *, int64_t number); // For the message of the check that is about to fail.
  Budget *(*openBudget)(Call *, const BudgetSettings *);
  int64_t (*enter)(Call *, Budget *, int64_t loop, int64_t trips, int64_t fixed, int64_t state);
  int64_t (*report)(Call *, Budget *, int64_t loop, int64_t reached, int64_t running, int64_t bytes,
                    int64_t most, int64_t state);
  int64_t (*rewind)(Call *, Budget *, int64_t loop);
  void *(*save)(Call *, Budget *, int64_t bytes);
  void *(*restore)(Call *, Budget *, int64_t bytes);
  int64_t (*clock)(Call *); // In nanoseconds.
  void (*count)(Call *, int64_t counter, int64_t amount);
  /// Returns null, or the array's shadow, in which compiled code may then save elements itself.
  /// That has the old elements in row-major order, and then a byte for each that is 1 once it is
  /// saved.
  char *(*journal)(Call *, const Window *);
  /// Runs the `diff.foreign` that the check with this number describes. See Foreign.h.
  void (*foreign)(Call *, int64_t check, Slot *frame);
  /// Runs the iterations on threads, and fails as the first that fails does. See TaskGroup.h.
  void (*runTasks)(Call *, Job, void *captures, int64_t iterations);
  /// These serve a loop that is tiled in time. See Tiling/Queue.h.
  void (*beginTiles)(Call *, int64_t steps, int64_t blockBytes);
  void (*beginStep)(Call *);
  void (*flush)(Call *);
  void (*defer)(Call *, Deferred, const Slot *captures, int64_t slots, int64_t rows,
                int64_t columns, const Footprints *);
  void (*deferCopy)(Call *, const char *source, char *target, int64_t bytes, int64_t rowBytes,
                    int64_t columnBytes);
  void (*await)(Call *, const Slot *pointers, const Footprints *);
  void *(*obtain)(Call *, int64_t bytes);
  void (*retire)(Call *, void *buffer, int64_t bytes);
};

/// A scalar fills one slot. An array is a pointer to dense row-major data, then one slot for each
/// dynamic extent. A strided argument then has one for each dynamic stride, in elements. Result
/// arrays come from `allocate`, and pass to the caller.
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
