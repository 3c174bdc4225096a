// The undo log of a call that writes its arguments in place. A call that fails is rolled back, so
// it leaves them as they were and can be run again.
#pragma once

#include "Runtime/Abi.h"

#include <cstddef>

namespace loopgrad {

/// Holds the old content of exactly the elements that the call writes, since other threads and
/// processes may be writing the rest.
///
/// An array's first writes are logged, at a cost that does not depend on its size. Once that log
/// is an eighth of the array, elements are saved once each in a shadow array. All memory comes
/// from the call, and goes with it.
class Journal {
public:
  explicit Journal(Call *call) : call(call) {}

  /// Thrown when the call cannot have this many bytes in all.
  struct Full {
    size_t bytes;
  };

  /// Saves a window that is about to be written. Returns what `Services::journal` does. With
  /// `isShared`, other tasks may be saving other elements meanwhile.
  char *save(const Window &window, bool isShared);
  void rollBack();

private:
  struct Array;
  struct Record;
  struct Run;

  Array &arrayOf(const Window &window);
  void saveAxes(Array &array, const WindowAxis *axis, const WindowAxis *end, Run run);
  void log(Array &array, const Run &run);
  void *reserve(size_t bytes);
  void *allocate(size_t bytes);

  Call *call;
  Array *arrays = nullptr;
  Record *newest = nullptr;
  char *spare = nullptr;
  size_t spareBytes = 0;
};

/// Stores each element of `after` whose bits differ from `before` in `target`. All are dense.
void mergeChanges(void *target, const void *before, const void *after, size_t count, int itemsize);

} // namespace loopgrad
