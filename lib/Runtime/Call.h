#pragma once

#include "Runtime/Abi.h"
#include "Runtime/Budget.h"
#include "Runtime/Journal.h"
#include "Runtime/MemoryPool.h"

#include <chrono>
#include <csetjmp>
#include <memory>
#include <mutex>
#include <vector>

namespace loopgrad {

struct Link;
class TaskGroup;
namespace tiling {
class Queue;
}

/// After `Raised`, a signal handler or a callback has left its exception with Python. Only a task
/// can be `Cancelled`.
enum class Outcome { Returned, CheckFailed, OutOfMemory, Raised, EmptyTape, Cancelled };

/// One call of a compiled function. It owns all that the function allocates, so that a failure can
/// jump straight out of compiled code, which has nothing to unwind.
struct Call {
  /// `interrupted` is asked now and then whether to stop. The call holds no more than the machine
  /// has available, nor than `memoryLimit` unless that is 0.
  Call(int threads, size_t memoryLimit, bool (*interrupted)());
  /// For tasks of one of `parent`'s parallel loops. Their memory counts towards that call's limit.
  Call(Call &parent, TaskGroup &group, void *scratch, int threads);
  ~Call();
  Call(const Call &) = delete;

  Outcome run(Entry entry, const Slot *arguments, Slot *results);
  /// Runs the tasks from `first` to `end`, or to the first that fails.
  Outcome run(Job job, void *captures, int64_t first, int64_t end);

  void *allocate(int64_t bytes);
  /// Null if there is no memory.
  void *tryAllocate(size_t bytes);
  void release(void *buffer);
  /// The bytes that the whole call holds, with all its tasks.
  size_t heldInAll();
  void poll();
  bool isInterrupted();
  [[noreturn]] void stop(Outcome why, int64_t what);

  Budget *openBudget(const BudgetSettings &settings);
  /// Fails the call for a budget that is too small: at its end, if a later gradient may need more.
  void exceed(const BudgetSettings &settings, int64_t least);

  /// Takes a buffer out of this call's hands. Its new owner passes it to pool::giveBack.
  Block *detach(void *buffer);

  Services services;
  int threads;
  /// The number of the check that failed, or the bytes that could not be had.
  int64_t detail = 0;
  /// The numbers in that check's message.
  std::vector<int64_t> notes;
  /// The message, if that check describes a foreign call.
  const char *failure = nullptr;
  /// The foreign calls, by the numbers of their checks.
  const Link *links = nullptr;
  /// Output is skipped unless this is zero.
  int64_t muted = 0;
  std::vector<std::unique_ptr<Budget>> budgets;
  std::vector<int64_t> counters;
  Journal journal{this};
  /// Null until a tiled loop begins.
  std::unique_ptr<tiling::Queue> queue;
  /// These are null, unless this is a task.
  Call *const parent = nullptr;
  TaskGroup *const group = nullptr;
  int64_t iteration = 0;
  /// What a foreign function keeps until these tasks end.
  std::shared_ptr<void> kept;
  /// For a few parallel loops that were brief, how many more runs need not be timed.
  std::pair<Job, int> untimed[4] = {};
  /// Tasks hold their parent's while they use its members.
  std::mutex sharing;

private:
  /// A block from the pool or the system, or null.
  Block *obtain(int sizeClass, size_t bytes);
  void giveBack(Block *block);
  Block *fresh(int sizeClass, size_t bytes);

  static constexpr int spareClasses = 64;

  bool (*interrupted)() = nullptr;
  size_t memoryLimit = SIZE_MAX, held = 0;
  size_t borrowed = 0; // What a task adds to its parent's `held`.
  bool hasAskedSystem = false;
  const BudgetSettings *exceeded = nullptr;
  int64_t leastBudget = 0;
  Block *live = nullptr;
  Block *spare[spareClasses] = {}; // Small released blocks, reused without the pool's lock.
  Outcome outcome = Outcome::Returned;
  std::chrono::steady_clock::time_point lastPoll{};
  jmp_buf exit;
};

void resetTape(Call *call, Tape *tape);
void advanceTape(Call *call, Tape *tape, int64_t bytes);
void retreatTape(Call *call, Tape *tape);
void trimTape(Call *call, Tape *tape);

} // namespace loopgrad
