// The services of a loop that is tiled in time.
#pragma once

#include "Tiling/Schedule.h"

#include <map>

namespace loopgrad::tiling {

/// Collects the statements of several steps of a loop, and then has them run tile by tile.
///
/// Dependences are found from addresses, so swapped buffers, run-time sizes and branches need no
/// rules. Compiled code must call `await` before it touches an array itself.
class Queue {
public:
  explicit Queue(Call &call) : call(call) {}

  void begin(int64_t steps, int64_t blockBytes);
  void beginStep();
  /// Runs all that is pending.
  void flush();

  void defer(Deferred job, const Slot *captures, int64_t slots, int64_t rows, int64_t columns,
             const Footprints &);
  /// A row has a whole number of columns. Without `rowBytes`, each page is a row of one.
  void deferCopy(const char *source, char *target, int64_t bytes, int64_t rowBytes,
                 int64_t columnBytes);
  /// Flushes, if anything that is pending conflicts with these accesses.
  void await(const Slot *pointers, const Footprints &);

  /// These stand for `allocate` and `release`. A large buffer is handed out again while statements
  /// still use it, which is only one more dependence, and keeps it in the cache.
  void *obtain(int64_t bytes);
  void retire(void *buffer, int64_t bytes);

private:
  struct Retired {
    void *buffer;
    int64_t bytes;
  };

  void describe(const Slot *pointers, const Footprints &);
  void describe(const Footprint &, Address start, int64_t firstAxis, int64_t slabs);
  void note(Access access);
  /// Defers a statement with `described` and `sections`, or runs it if it is small and free to.
  void submit(Deferred job, const Slot *captures, int64_t slots, int64_t rows, int64_t columns);
  bool conflicts(Span span, bool isWrite) const;
  bool hasConflict() const;
  void addToRegions(const Access &access);
  bool isSmall(int64_t bytes) const;

  Call &call;
  int64_t mostSteps = 1, steps = 0, blockBytes = 0;
  int64_t largestSpan = 0;
  Program program;
  Schedule schedule{program};
  std::map<Address, Region> regions;
  std::vector<Access> described;
  std::vector<Section> sections;
  std::vector<Retired> reusable;
  /// Small buffers are not reused, since that would tie distant rows to each other.
  std::vector<void *> withheld;
};

} // namespace loopgrad::tiling
