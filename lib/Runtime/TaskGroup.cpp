#include "Runtime/TaskGroup.h"

#include "Runtime/ThreadPool.h"

#include <algorithm>
#include <utility>

namespace loopgrad {
namespace {

// Sharing a loop that takes less time than this costs more than it saves.
constexpr auto briefTime = std::chrono::microseconds(5);

// Reading the clock would show in the time of a brief loop that runs again and again.
constexpr int untimedRuns = 15;

size_t hashOf(Job job) { return reinterpret_cast<uintptr_t>(job) % 251; }

/// Whether a loop was brief when it last ran. The compiler can only guess how long a `while` takes.
/// This decides who runs the tasks and not what they are, so it cannot change a result, and loops
/// may as well share an entry.
std::atomic<bool> &wasBrief(Job job) {
  static std::atomic<bool> table[251];
  return table[hashOf(job)];
}

} // namespace

void TaskGroup::run(Call *call, Job job, void *captures, int64_t count) {
  if (call->group) {
    for (int64_t iteration = 0; iteration < count; ++iteration)
      job(call, captures, iteration);
    return;
  }
  TaskGroup group(*call, job, captures, count);
  group.runAll();
  if (group.outcome != Outcome::Returned)
    call->stop(group.outcome, call->detail);
}

void TaskGroup::runAll() {
  if (count <= 0)
    return;
  if (count == 1) // The threads are then free for its kernels.
    return runTasks(0, 1, call.services.scratch, call.threads);
  auto &[briefJob, runsLeft] = call.untimed[hashOf(job) % std::size(call.untimed)];
  if (briefJob == job && runsLeft-- > 0)
    return runTasks(0, count, call.services.scratch);
  std::atomic<bool> &hint = wasBrief(job);
  if (hint.load(std::memory_order_relaxed))
    runWhileBrief();
  if (firstShared < count && firstFailed == none)
    share();
  hint.store(isBrief(), std::memory_order_relaxed);
  briefJob = isBrief() ? job : nullptr;
  runsLeft = untimedRuns;
}

bool TaskGroup::isBrief() const { return ownTasks && ownTime / ownTasks * count < briefTime; }

void TaskGroup::runWhileBrief() {
  auto start = Clock::now();
  do {
    int64_t first = std::exchange(ownTasks, std::min(count, 8 * ownTasks + 1));
    runTasks(first, ownTasks, call.services.scratch);
    ownTime = Clock::now() - start;
  } while (ownTasks < count && isBrief());
  firstShared = ownTasks;
}

void TaskGroup::share() {
  Task task = [](void *self, int64_t number, void *scratch) {
    auto &group = *static_cast<TaskGroup *>(self);
    int64_t iteration = group.firstShared + number;
    if (scratch != group.call.services.scratch)
      return group.runTasks(iteration, iteration + 1, scratch);
    auto start = Clock::now();
    group.runTasks(iteration, iteration + 1, scratch);
    group.ownTime += Clock::now() - start;
    ++group.ownTasks;
    group.lookForInterrupt();
  };
  auto idle = [](void *self) { static_cast<TaskGroup *>(self)->lookForInterrupt(); };
  width = int(std::min<int64_t>(call.threads, count - firstShared));
  parallelFor(width, task, this, count - firstShared, call.services.scratch, idle);
}

void TaskGroup::runTasks(int64_t first, int64_t end, void *scratch, int threads) {
  if (firstFailed.load(std::memory_order_relaxed) < first)
    return;
  Call task(call, *this, scratch, threads);
  if (Outcome why = task.run(job, captures, first, end); why != Outcome::Returned)
    return fail(task.iteration, why, &task);
  if (task.counters.empty())
    return;
  std::lock_guard lock(call.sharing);
  if (task.counters.size() > call.counters.size())
    task.counters.swap(call.counters);
  std::transform(task.counters.begin(), task.counters.end(), call.counters.begin(),
                 call.counters.begin(), std::plus<>());
}

void TaskGroup::fail(int64_t iteration, Outcome why, Call *task) {
  std::lock_guard lock(call.sharing);
  if (firstFailed < iteration)
    return;
  firstFailed = iteration;
  outcome = why;
  if (task) {
    call.detail = task->detail;
    call.failure = task->failure;
    call.notes.swap(task->notes);
  }
}

void TaskGroup::lookForInterrupt() {
  if (firstFailed != interrupt && call.isInterrupted())
    fail(interrupt, Outcome::Raised, nullptr);
}

void TaskGroup::poll(Call &task) {
  if (task.services.scratch == call.services.scratch) // It is on the calling thread.
    lookForInterrupt();
  if (firstFailed < task.iteration)
    task.stop(Outcome::Cancelled, 0);
}

} // namespace loopgrad
