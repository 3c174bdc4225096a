#include "Runtime/Call.h"

#include "Runtime/Foreign.h"
#include "Runtime/TaskGroup.h"
#include "Runtime/ThreadPool.h"
#include "Tiling/Queue.h"

#include <algorithm>
#include <new>

namespace loopgrad {
namespace {

// Calls that hold less than this never pay for asking the system how much memory is left.
constexpr size_t askSystemFrom = 64 << 20;
constexpr size_t largeBlock = 4 << 20;
// Asking about interrupts takes the GIL, which another thread may hold for milliseconds.
constexpr auto pollInterval = std::chrono::milliseconds(50);

/// Runs a service that uses the C++ heap. An exception cannot unwind through compiled code.
template <typename Service>
auto guarded(Call *call, Service service) {
  size_t bytes = 0;
  try {
    return service();
  } catch (const Journal::Full &full) {
    bytes = full.bytes;
  } catch (const std::bad_alloc &) {
  }
  call->stop(Outcome::OutOfMemory, bytes);
}

void callForeign(Call *call, int64_t check, Slot *frame) {
  const Link &link = call->links[check];
  if (link.isOutput && call->muted)
    return;
  if (const char *why =
          guarded(call, [&] { return link.function(call, link.data.data(), frame); })) {
    call->failure = why;
    call->stop(Outcome::CheckFailed, check);
  }
}

constexpr Services defaultServices = {
    [](Call *call, int64_t bytes) { return guarded(call, [&] { return call->allocate(bytes); }); },
    [](Call *call, void *buffer) { call->release(buffer); },
    [](Call *call, int64_t check) { call->stop(Outcome::CheckFailed, check); },
    [](Call *call) { call->poll(); },
    [](Call *call, Task task, void *captures, int64_t count) {
      parallelFor(call->threads, task, captures, count, call->services.scratch);
    },
    resetTape,
    advanceTape,
    retreatTape,
    nullptr,
    trimTape,
    [](Call *call, int64_t number) { guarded(call, [&] { call->notes.push_back(number); }); },
    [](Call *call, const BudgetSettings *settings) {
      return guarded(call, [&] { return call->openBudget(*settings); });
    },
    [](Call *call, Budget *budget, int64_t loop, int64_t trips, int64_t fixed,
       int64_t state) -> int64_t {
      return guarded(call, [&] { return budget->enter(loop, trips, fixed, state); });
    },
    [](Call *call, Budget *budget, int64_t loop, int64_t reached, int64_t running, int64_t bytes,
       int64_t most, int64_t state) -> int64_t {
      return guarded(call,
                     [&] { return budget->report(loop, reached, running, bytes, most, state); });
    },
    [](Call *call, Budget *budget, int64_t loop) -> int64_t {
      return guarded(call, [&] { return budget->rewind(loop); });
    },
    [](Call *call, Budget *budget, int64_t bytes) {
      return guarded(call, [&] { return budget->save(bytes); });
    },
    [](Call *, Budget *budget, int64_t bytes) { return budget->restore(bytes); },
    [](Call *call) -> int64_t {
      // Tasks that run side by side each count their share of the time, so that the sum is right.
      std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
      return now.count() / (call->group ? call->group->width : 1);
    },
    [](Call *call, int64_t counter, int64_t amount) {
      guarded(call,
              [&] { call->counters.resize(std::max<size_t>(call->counters.size(), counter + 1)); });
      call->counters[counter] += amount;
    },
    [](Call *call, const Window *window) {
      Journal &journal = (call->parent ? call->parent : call)->journal;
      return guarded(call, [&] { return journal.save(*window, call->parent != nullptr); });
    },
    callForeign,
    TaskGroup::run,
    [](Call *call, int64_t steps, int64_t blockBytes) {
      if (!call->queue)
        guarded(call, [&] { call->queue = std::make_unique<tiling::Queue>(*call); });
      call->queue->begin(steps, blockBytes);
    },
    [](Call *call) { guarded(call, [&] { call->queue->beginStep(); }); },
    [](Call *call) { guarded(call, [&] { call->queue->flush(); }); },
    [](Call *call, Deferred job, const Slot *captures, int64_t slots, int64_t rows, int64_t columns,
       const Footprints *footprints) {
      guarded(call, [&] { call->queue->defer(job, captures, slots, rows, columns, *footprints); });
    },
    [](Call *call, const char *source, char *target, int64_t bytes, int64_t row, int64_t column) {
      guarded(call, [&] { call->queue->deferCopy(source, target, bytes, row, column); });
    },
    [](Call *call, const Slot *pointers, const Footprints *footprints) {
      guarded(call, [&] { call->queue->await(pointers, *footprints); });
    },
    [](Call *call, int64_t bytes) {
      return guarded(call, [&] { return call->queue->obtain(bytes); });
    },
    [](Call *call, void *buffer, int64_t bytes) {
      guarded(call, [&] { call->queue->retire(buffer, bytes); });
    },
};

void giveBackAll(Block *list) {
  while (Block *block = list) {
    list = block->next;
    pool::giveBack(block);
  }
}

} // namespace

Call::Call(int threads, size_t memoryLimit, bool (*interrupted)())
    : services(defaultServices), threads(threads), interrupted(interrupted),
      memoryLimit(memoryLimit ? memoryLimit : SIZE_MAX) {}

Call::Call(Call &parent, TaskGroup &group, void *scratch, int threads)
    : services(defaultServices), threads(threads), links(parent.links), muted(parent.muted),
      parent(&parent), group(&group) {
  services.scratch = scratch;
}

Call::~Call() {
  if (borrowed) {
    std::lock_guard lock(parent->sharing);
    parent->held -= borrowed;
  }
  giveBackAll(live);
  for (Block *list : spare)
    giveBackAll(list);
  if (outcome == Outcome::OutOfMemory)
    pool::trim();
}

Outcome Call::run(Entry entry, const Slot *arguments, Slot *results) {
  if (_setjmp(exit)) {
    journal.rollBack();
    return outcome;
  }
  services.scratch = threadScratch();
  if (!services.scratch)
    stop(Outcome::OutOfMemory, scratchBytes);
  entry(this, arguments, results);
  if (exceeded) {
    notes = {leastBudget};
    stop(Outcome::CheckFailed, exceeded->check);
  }
  return Outcome::Returned;
}

Outcome Call::run(Job job, void *captures, int64_t first, int64_t end) {
  if (_setjmp(exit))
    return outcome;
  for (iteration = first; iteration < end; ++iteration) {
    job(this, captures, iteration);
    while (live) // Tapes keep their chunks.
      release(live->data());
  }
  return outcome;
}

void Call::stop(Outcome why, int64_t what) {
  outcome = why;
  detail = what;
  _longjmp(exit, 1);
}

Budget *Call::openBudget(const BudgetSettings &settings) {
  auto found = std::find_if(budgets.begin(), budgets.end(), [&](const auto &each) {
    return each->settings.check == settings.check;
  });
  if (found == budgets.end()) {
    const auto *parents = reinterpret_cast<const int64_t *>(&settings + 1);
    found = budgets.insert(found, std::make_unique<Budget>(this, settings, parents));
  }
  (*found)->open();
  return found->get();
}

void Call::exceed(const BudgetSettings &settings, int64_t least) {
  exceeded = exceeded ? exceeded : &settings;
  if (settings.memory == exceeded->memory)
    leastBudget = std::max(leastBudget, least);
  if (settings.isAlone) {
    notes = {leastBudget};
    stop(Outcome::CheckFailed, exceeded->check);
  }
}

Block *Call::fresh(int sizeClass, size_t bytes) {
  // The system hands out address space that it cannot back, and later kills the process for
  // touching it. So keep within what is really there.
  if (!hasAskedSystem && held + bytes >= askSystemFrom) {
    memoryLimit =
        std::min(memoryLimit, (held + pool::keptBytes() + pool::availableBytes()) / 10 * 9);
    hasAskedSystem = true;
  }
  if (held + bytes > memoryLimit)
    return nullptr;
  if (hasAskedSystem && held + bytes + pool::keptBytes() > memoryLimit)
    pool::trim();
  // Under a budget, what one loop has freed must not lie idle while the next takes new pages.
  if (!budgets.empty() && bytes >= largeBlock)
    pool::trim();
  if (Block *block = pool::create(sizeClass, bytes))
    return block;
  pool::trim();
  return pool::create(sizeClass, bytes);
}

Block *Call::obtain(int sizeClass, size_t bytes) {
  if (!parent) {
    Block *block = held + bytes <= memoryLimit ? pool::reuse(sizeClass) : nullptr;
    return block ? block : fresh(sizeClass, bytes);
  }
  std::lock_guard lock(parent->sharing);
  Block *block = parent->obtain(sizeClass, bytes);
  if (block) {
    parent->held += bytes;
    borrowed += bytes;
  }
  return block;
}

void Call::giveBack(Block *block) {
  if (parent) {
    std::lock_guard lock(parent->sharing);
    parent->held -= block->bytes;
    borrowed -= block->bytes;
  }
  pool::giveBack(block);
}

size_t Call::heldInAll() {
  if (!parent)
    return held;
  std::lock_guard lock(parent->sharing);
  return parent->held;
}

void *Call::allocate(int64_t wanted) {
  if (wanted < 0 || wanted > int64_t(1) << 56)
    stop(Outcome::OutOfMemory, wanted);
  size_t bytes = wanted;
  if (void *buffer = tryAllocate(bytes))
    return buffer;
  pool::roundUp(bytes);
  stop(Outcome::OutOfMemory, heldInAll() + bytes);
}

void *Call::tryAllocate(size_t bytes) {
  int sizeClass = pool::roundUp(bytes);
  Block *block = sizeClass < spareClasses ? spare[sizeClass] : nullptr;
  if (block)
    spare[sizeClass] = block->next;
  else if (!(block = obtain(sizeClass, bytes)))
    return nullptr;
  held += bytes;
  block->previous = nullptr;
  block->next = live;
  if (live)
    live->previous = block;
  live = block;
  return block->data();
}

Block *Call::detach(void *buffer) {
  Block *block = Block::of(buffer);
  (block->previous ? block->previous->next : live) = block->next;
  if (block->next)
    block->next->previous = block->previous;
  held -= block->bytes;
  return block;
}

void Call::release(void *buffer) {
  Block *block = detach(buffer);
  if (block->sizeClass >= spareClasses || !pool::recycles)
    return giveBack(block);
  block->next = spare[block->sizeClass];
  spare[block->sizeClass] = block;
}

void Call::poll() {
  if (group)
    return group->poll(*this);
  if (isInterrupted())
    stop(Outcome::Raised, 0);
}

bool Call::isInterrupted() {
  auto now = std::chrono::steady_clock::now();
  if (lastPoll == decltype(lastPoll){})
    lastPoll = now;
  if (now - lastPoll < pollInterval)
    return false;
  bool answer = interrupted();
  lastPoll = std::chrono::steady_clock::now();
  return answer;
}

} // namespace loopgrad
