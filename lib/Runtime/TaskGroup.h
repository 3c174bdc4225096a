// A parallel loop whose iterations may do all that serial code does.
#pragma once

#include "Runtime/Call.h"

#include <atomic>
#include <chrono>

namespace loopgrad {

/// One run of such a loop. Each iteration is a task with a Call of its own, so it allocates, keeps
/// tapes and fails without regard to the others, and all that it holds is freed when it ends.
///
/// The loop ends as the serial one would. A failure cancels only the later tasks, since an earlier
/// one may still fail too, and that of the lowest iteration becomes the call's.
class TaskGroup {
public:
  /// The service `runTasks`.
  static void run(Call *call, Job job, void *captures, int64_t count);

  /// Ends a task if it has been cancelled, or if the user has interrupted the call.
  void poll(Call &task);

  /// How many threads are running tasks.
  int width = 1;

private:
  using Clock = std::chrono::steady_clock;

  TaskGroup(Call &call, Job job, void *captures, int64_t count)
      : call(call), job(job), captures(captures), count(count) {}

  void runAll();
  /// Runs tasks on this thread, for as long as the whole loop seems too brief to share.
  void runWhileBrief();
  void share();
  void runTasks(int64_t first, int64_t end, void *scratch, int threads = 1);
  void lookForInterrupt();
  void fail(int64_t iteration, Outcome why, Call *task);
  bool isBrief() const;

  static constexpr int64_t none = INT64_MAX, interrupt = -1;

  Call &call;
  Job job;
  void *captures;
  int64_t count;
  int64_t firstShared = 0;
  /// The tasks that the calling thread has run, and their time.
  int64_t ownTasks = 0;
  Clock::duration ownTime{};
  Outcome outcome = Outcome::Returned;
  alignas(128) std::atomic<int64_t> firstFailed{none};
};

} // namespace loopgrad
