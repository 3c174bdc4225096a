// Calls any routine of LAPACK or BLAS. runtime/foreign/lapack.py says how to pass its arguments.
#include "Runtime/Foreign.h"
#include "Runtime/ThreadPool.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <utility>

namespace loopgrad {
namespace {

enum class Passing : int64_t { constant, integer, array, out, result, workspace, length };

struct Argument {
  Passing passing;
  int64_t number; // A constant, a slot of the frame, or a workspace's type.
};

struct Routine {
  void *address;
  int (*getThreads)(); // These two are null unless the library is OpenBLAS.
  void (*setThreads)(int);
  int64_t count;

  const Argument &operator[](size_t k) const {
    return reinterpret_cast<const Argument *>(this + 1)[k];
  }
};

constexpr size_t maxArguments = 24;

template <size_t>
using Pointer = void *;

template <size_t... k>
void applyTo(void *address, void **pointers, std::index_sequence<k...>) {
  reinterpret_cast<void (*)(Pointer<k>...)>(address)(pointers[k]...);
}

template <size_t... count>
constexpr auto appliers(std::index_sequence<count...>) {
  return std::array{+[](void *address, void **pointers) {
    applyTo(address, pointers, std::make_index_sequence<count>());
  }...};
}

void apply(const Routine &routine, void **pointers) {
  static constexpr auto byCount = appliers(std::make_index_sequence<maxArguments + 1>());
  byCount[routine.count](routine.address, pointers);
}

/// Lowers the library's number of threads for one call. That number is shared by the process, so
/// the last of any overlapping calls restores it.
class ThreadLimit {
public:
  ThreadLimit(const Routine &routine, int threads) : routine(routine) {
    if (!routine.setThreads)
      return;
    std::lock_guard lock(mutex);
    if (!active++)
      usual = routine.getThreads();
    routine.setThreads(std::min(threads, usual));
  }

  ~ThreadLimit() {
    if (!routine.setThreads)
      return;
    std::lock_guard lock(mutex);
    if (!--active)
      routine.setThreads(usual);
  }

private:
  const Routine &routine;
  static inline std::mutex mutex;
  static inline int active, usual;
};

/// With fewer rows and columns than this, a second thread costs more than it saves.
constexpr int64_t leastParallel = 200;

void compute(Call *call, const Routine &routine, void **pointers, int64_t largest) {
  if (call->group && call->threads == 1) { // Tasks would otherwise queue for the limit's lock.
    if (!call->kept)
      call->kept = std::make_shared<ThreadLimit>(routine, 1);
    return apply(routine, pointers);
  }
  int threads = largest < leastParallel ? 1 : call->threads;
  if (threads > 1)
    restWorkers();
  ThreadLimit limit(routine, threads);
  apply(routine, pointers);
}

/// The first element of a workspace, where a query leaves the length that it should have.
union Answer {
  int32_t integer;
  float real32;
  double real[2];

  int64_t length(char type) const {
    if (type == 'i')
      return integer;
    // A float may have rounded the length down.
    return type == 'f' || type == 'F' ? std::ceil(std::nextafter(real32, INFINITY)) : real[0];
  }
};

int64_t widthOf(char type) { return type == 'D' ? 16 : type == 'd' || type == 'F' ? 8 : 4; }

const char *lapack(Call *call, const Slot *data, Slot *frame) {
  static const char *tooLarge = "ValueError: the matrix is too large for LAPACK's 32-bit integers";
  const Routine &routine = *reinterpret_cast<const Routine *>(data);
  void *pointers[maxArguments];
  int32_t integers[maxArguments];
  Answer answers[maxArguments];
  bool needsWorkspace = false;
  int64_t largest = 0; // Of the extents. A letter is too small to matter.
  for (int64_t k = 0; k < routine.count; ++k) {
    auto [passing, number] = routine[k];
    switch (passing) {
    case Passing::integer:
      number = frame[number].integer;
      [[fallthrough]];
    case Passing::constant:
      if (number > INT32_MAX)
        return tooLarge;
      largest = std::max(largest, number);
      integers[k] = number; // A letter is its lowest byte, which comes first.
      pointers[k] = &integers[k];
      break;
    case Passing::array:
    case Passing::out:
      pointers[k] = frame[number].pointer;
      break;
    case Passing::result:
      pointers[k] = &frame[number].integer32;
      break;
    case Passing::workspace:
      needsWorkspace = true;
      pointers[k] = &(answers[k] = {.real = {}});
      break;
    case Passing::length:
      pointers[k] = &(integers[k] = -1);
    }
  }
  if (needsWorkspace)
    apply(routine, pointers);
  for (int64_t k = 0, length = 0; k < routine.count; ++k) {
    auto [passing, type] = routine[k];
    if (passing == Passing::workspace) {
      length = std::max<int64_t>(answers[k].length(type), 1);
      if (length > INT32_MAX)
        return tooLarge;
      pointers[k] = call->services.allocate(call, length * widthOf(type));
    } else if (passing == Passing::length) {
      integers[k] = length;
    }
  }
  compute(call, routine, pointers, largest);
  for (int64_t k = 0; k < routine.count; ++k)
    if (routine[k].passing == Passing::workspace)
      call->release(pointers[k]);
  return nullptr;
}

const Registration registered("lapack", lapack);

} // namespace
} // namespace loopgrad
