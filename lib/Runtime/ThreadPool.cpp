#include "Runtime/ThreadPool.h"

#include "Runtime/MemoryPool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <thread>

namespace loopgrad {
namespace {

constexpr int maxThreads = 256;
// Long enough to bridge the serial work between the kernels of one loop step.
constexpr auto spinTime = std::chrono::microseconds(500);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `ready` holds, or for spinTime. Returns whether it holds.
template <typename Predicate>
bool spinUntil(Predicate ready) {
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int i = 0; i < 256; ++i, relax())
      if (ready())
        return true;
    auto now = std::chrono::steady_clock::now();
    if (first)
      deadline = now + spinTime;
    else if (now > deadline)
      return false;
    std::this_thread::yield(); // The thread we wait for may need this very core.
  }
}

using Scratch = std::unique_ptr<Block, void (*)(Block *)>;

/// Staging memory for one thread, or null.
Scratch newScratch() {
  size_t bytes = scratchBytes;
  int sizeClass = pool::roundUp(bytes);
  Block *kept = pool::reuse(sizeClass);
  return {kept ? kept : pool::create(sizeClass, bytes), pool::giveBack};
}

/// One thread's iterations. The same thread gets the same share of each loop, so its data stays in
/// that core's cache. The owner takes from the front; threads that finish early take from the back.
struct alignas(128) Share {
  std::atomic<uint64_t> bounds{0}; // The end in the high half, the front in the low.

  bool empty() const {
    uint64_t seen = bounds.load();
    return uint32_t(seen) == seen >> 32;
  }

  bool take(bool owner, int64_t &iteration) {
    uint64_t seen = bounds.load();
    do {
      if (uint32_t(seen) == seen >> 32)
        return false;
      iteration = owner ? uint32_t(seen) : (seen >> 32) - 1;
    } while (!bounds.compare_exchange_weak(seen, owner ? seen + 1 : seen - (uint64_t(1) << 32)));
    return true;
  }
};

class Pool {
public:
  bool run(int threads, Task newTask, void *newCaptures, int64_t count, void *scratch,
           void (*idle)(void *)) {
    if (busy.exchange(true, std::memory_order_acquire))
      return false;
    grow(threads);
    threads = std::min(threads, size.load());
    resting.store(false, std::memory_order_relaxed);
    task = newTask;
    captures = newCaptures;
    remaining.store(count, std::memory_order_relaxed);
    for (int64_t t = threads - 1; t >= 0; --t)
      shares[t].bounds.store(uint64_t(count * (t + 1) / threads) << 32 | count * t / threads);
    if (sleepers.load()) {
      std::lock_guard lock(mutex);
      wake.notify_all();
    }
    work(0, scratch);
    while (!spinUntil([&] { return remaining.load(std::memory_order_acquire) == 0; }))
      if (idle)
        idle(newCaptures);
    busy.store(false, std::memory_order_release);
    return true;
  }

  void rest() { resting.store(true, std::memory_order_relaxed); }

private:
  void work(int self, void *scratch) {
    int64_t finished = 0, iteration;
    for (int k = 0, n = std::max(size.load(), self + 1); k < n; ++k)
      // Taking an iteration proves that its loop is still running, so `task` is current.
      for (; shares[(self + k) % n].take(k == 0, iteration); ++finished)
        task(captures, iteration, scratch);
    if (finished)
      remaining.fetch_sub(finished, std::memory_order_release);
  }

  /// A worker allocates nothing, not even thread-local data: glibc aborts if that fails.
  void serve(int self, void *scratch) {
    auto ready = [&] { return !shares[self].empty(); };
    while (true) {
      spinUntil([&] { return ready() || resting.load(std::memory_order_relaxed); });
      if (ready()) {
        work(self, scratch);
        continue;
      }
      // Any new loop wakes us, even if its iterations are gone by then: more are likely to follow.
      std::unique_lock lock(mutex);
      ++sleepers;
      if (!ready())
        wake.wait(lock);
      --sleepers;
    }
  }

  void grow(int threads) {
    if (size >= threads)
      return;
    sigset_t all, previous; // Workers inherit a mask that leaves signals to Python's threads.
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    while (size < threads && startWorker()) // Make do with the threads that can be had.
      ++size;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  bool startWorker() {
    Scratch scratch = newScratch();
    if (!scratch)
      return false;
    try {
      std::thread(&Pool::serve, this, size.load(), scratch->data()).detach();
    } catch (const std::exception &) {
      return false;
    }
    scratch.release(); // The worker never ends.
    return true;
  }

  Share shares[maxThreads];
  Task task = nullptr;
  void *captures = nullptr;
  std::atomic<int64_t> remaining{0};
  alignas(128) std::atomic<bool> busy{false};
  alignas(128) std::atomic<bool> resting{false};
  alignas(128) std::atomic<int> size{1}, sleepers{0};
  std::mutex mutex;
  std::condition_variable wake;
};

Pool *&thePool() {
  static Pool *pool = [] {
    // A child has none of the workers, and may inherit a held lock: it starts afresh.
    pthread_atfork(nullptr, nullptr, [] { thePool() = new Pool; });
    return new Pool;
  }();
  return pool;
}

} // namespace

void parallelFor(int threads, Task task, void *captures, int64_t count, void *scratch,
                 void (*idle)(void *)) {
  threads = int(std::min<int64_t>({threads, count, maxThreads}));
  if (threads > 1 && count <= INT32_MAX &&
      thePool()->run(threads, task, captures, count, scratch, idle))
    return;
  for (int64_t iteration = 0; iteration < count; ++iteration)
    task(captures, iteration, scratch);
}

void restWorkers() { thePool()->rest(); }

void *threadScratch() {
  thread_local Scratch block(nullptr, pool::giveBack);
  if (!block)
    block = newScratch();
  return block ? block->data() : nullptr;
}

} // namespace loopgrad
