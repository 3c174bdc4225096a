#pragma once

#include "Runtime/Abi.h"
#include "Runtime/Budget.h"
#include "Runtime/Journal.h"
#include "Runtime/MemoryPool.h"

#include <chrono>
#include <csetjmp>
#include <memory>
#include <vector>

namespace loopgrad {

struct Link;

/// After `Raised`, a signal handler or a callback has left its exception with Python.
enum class Outcome { Returned, CheckFailed, OutOfMemory, Raised, EmptyTape };

/// One call of a compiled function. It owns all that the function allocates, so that a failure can
/// jump straight out of compiled code, which has nothing to unwind.
struct Call {
  /// `interrupted` is asked now and then whether to stop. The call holds no more than the machine
  /// has available, nor than `memoryLimit` unless that is 0.
  Call(int threads, size_t memoryLimit, bool (*interrupted)());
  ~Call();
  Call(const Call &) = delete;

  Outcome run(Entry entry, const Slot *arguments, Slot *results);

  void *allocate(int64_t bytes);
  void release(void *buffer);
  void poll();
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

private:
  Block *fresh(int sizeClass, size_t bytes);

  static constexpr int spareClasses = 64;

  bool (*interrupted)();
  size_t memoryLimit, held = 0;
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
