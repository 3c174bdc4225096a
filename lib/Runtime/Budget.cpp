#include "Runtime/Budget.h"

#include "Runtime/Binomial.h"
#include "Runtime/Call.h"

#include <limits>

namespace loopgrad {
namespace {

// One checkpoint would do for any loop, in quadratic time. The least budget has enough of them
// that no step is repeated more often than this.
constexpr int64_t mostRepetitions = 32;
constexpr int64_t far = int64_t(1) << 60;
// Tasks can be too short for compiled code to look for Ctrl-C itself.
constexpr int64_t reportsPerPoll = 64;

int64_t ceilDivide(int64_t x, int64_t y) { return (x + y - 1) / y; }

/// How many steps fill a segment, if `steps` of them push `bytes`.
int64_t stepsPerSegment(int64_t segment, int64_t steps, int64_t bytes) {
  double count = double(segment) * double(steps) / double(std::max<int64_t>(bytes, 1));
  return int64_t(std::clamp(count, 1.0, 1e12));
}

} // namespace

Budget::Budget(Call *call, const BudgetSettings &settings, const int64_t *parents)
    : settings(settings), usage(settings.loops), call(call), checkpoints(call),
      loops(settings.loops + 1) {
  for (int64_t number = 0; number < settings.loops; ++number) {
    Loop &loop = loops[number];
    loop.number = number;
    loop.parent = parents[number] < 0 ? &loops.back() : &loops[parents[number]];
    loop.parent->children.push_back(&loop);
  }
  loops.back().inner = Mode::Scheduled;
}

void Budget::open() {
  for (Loop &loop : loops)
    loop.largest = {};
  limit = std::min(settings.memory / settings.shares, far);
  isReversing = false;
}

// What loops need.

int64_t Budget::slotOf(const Loop &loop) { return loop.largest.state + sizeof(Checkpoint); }

int64_t Budget::holdOf(const Loop &loop) {
  return loop.largest.trips ? loop.largest.fixed + sizeof(Checkpoint) + slotOf(loop) : 0;
}

int64_t Budget::spareOf(const Loop &loop) {
  int64_t slots = 1;
  while (binomial::reach(slots, mostRepetitions) < double(loop.largest.trips))
    ++slots;
  return (slots - 1) * slotOf(loop);
}

int64_t Budget::tapedStepOf(const Loop &loop) {
  int64_t bytes = loop.largest.step;
  for (const Loop *child : loop.children)
    bytes += child->largest.whole;
  return bytes;
}

int64_t Budget::scheduledStepOf(const Loop &loop) {
  int64_t held = 0, work = 0;
  for (const Loop *child : loop.children) {
    held += holdOf(*child);
    work = std::max(work, workOf(*child));
  }
  return loop.largest.step + held + work;
}

int64_t Budget::workOf(const Loop &loop) {
  int64_t step = std::min(tapedStepOf(loop), scheduledStepOf(loop));
  return std::min(loop.largest.whole, spareOf(loop) + step);
}

void Budget::checkLimit() {
  int64_t needed = scheduledStepOf(loops.back());
  least = std::max(least, needed * settings.shares);
  if (needed > limit && !settings.isSoft)
    call->exceed(settings, needed * settings.shares);
  limit = std::max(limit, needed);
  isReversing = true;
}

// Sharing out the bytes.

int64_t Budget::ceilingInside(const Loop &parent) const {
  return parent.parent ? parent.ceiling - parent.largest.step : limit;
}

/// The bytes of the innermost loop's checkpoints after its first.
int64_t Budget::ownBytes(const Loop &loop) const {
  if (!loop.held)
    return 0;
  const Checkpoint &second = checkpoints.list[checkpoints.list.size() - loop.held];
  return checkpoints.top - second.offset + loop.held * sizeof(Checkpoint);
}

int64_t Budget::freeSlots(const Loop &loop) const {
  return std::max<int64_t>(0, loop.ceiling - loop.reserve - checkpoints.bytes()) / slotOf(loop);
}

void Budget::plan(Loop &loop) {
  int64_t room = loop.ceiling - checkpoints.bytes() + ownBytes(loop), most = room - spareOf(loop);
  int64_t taped = tapedStepOf(loop), step = std::min(taped, scheduledStepOf(loop));
  if (most < step) { // Then the tape of the whole loop is smaller, or the budget is too small.
    loop.segment = loop.reserve = std::max<int64_t>(room, 1);
    return;
  }
  // A segment should outweigh the copying of its checkpoint. But bytes of tape shorten the replay
  // only in proportion, and checkpoints do so exponentially.
  int64_t worthwhile = std::max(settings.segment, 2 * (loop.largest.state + loop.largest.fixed));
  loop.segment = std::min({worthwhile, room / 8, most});
  loop.reserve = std::clamp(std::max(loop.segment, std::min(taped, room / 2)), step, most);
}

void Budget::thin(Loop &loop, int64_t stride) {
  checkpoints.thin(loop.number, stride);
  loop.held /= stride;
}

/// Thins the checkpoints of the loops before this one, until it can have `bytes` more.
void Budget::makeRoom(const Loop &loop, int64_t bytes) {
  while (checkpoints.bytes() + bytes > ceilingInside(*loop.parent)) {
    Loop *largest = nullptr;
    for (Loop *other : loop.parent->children)
      if (other != &loop &&
          other->held * slotOf(*other) > (largest ? largest->held * slotOf(*largest) : 0))
        largest = other;
    if (!largest)
      return;
    thin(*largest, 2);
  }
}

/// Thins the first sweep's checkpoints to the subset that leaves the least to repeat.
void Budget::keepCheapest(Loop &loop) {
  const Checkpoint *states = &checkpoints.last() - loop.held;
  int64_t room = loop.ceiling - loop.reserve - checkpoints.bytes() + ownBytes(loop);
  int64_t slots = 1 + std::max<int64_t>(0, room) / slotOf(loop), best = 1;
  int64_t steps = stepsPerSegment(loop.segment, loop.end, loop.endTaped);
  double lowest = std::numeric_limits<double>::infinity();
  for (int64_t stride = 1; stride <= 2 * loop.held && lowest > 0; stride *= 2) {
    if (loop.held / stride >= slots)
      continue;
    double cost = 0;
    for (int64_t k = 0; k <= loop.held; k += stride) {
      int64_t end = k + stride > loop.held ? loop.end : states[k + stride].step;
      cost += binomial::cost(ceilDivide(end - states[k].step, steps), slots - k / stride);
    }
    if (cost < lowest)
      lowest = cost, best = stride;
  }
  if (best > 1)
    thin(loop, best);
}

// Tasks.

void Budget::assign(Loop &loop, bool save, int64_t last, Mode inner) {
  Usage &used = usage[loop.number];
  if (save) {
    checkpoints.list.push_back({loop.number, loop.position, loop.taped, checkpoints.top});
    used.checkpoints = std::max(used.checkpoints, ++loop.held + 1);
    peak = std::max(peak, checkpoints.bytes() + loop.largest.state);
  }
  loop.inner = inner;
  loop.tapedInside = 0;
  task = {save, loop.position, last, inner != Mode::Plain};
}

void Budget::continueFirstSweep(Loop &loop) {
  plan(loop);
  int64_t steps = stepsPerSegment(loop.segment, loop.position, loop.taped);
  auto after = [&](int64_t step, int64_t free) {
    if (loop.trips < 0)
      return step + int64_t(std::min(double(steps) * double(loop.stride), double(far)));
    int64_t segments = ceilDivide(loop.trips - step, steps);
    return free && segments > 1 ? step + steps * binomial::advance(segments, free + 1) : loop.trips;
  };
  auto next = [&] { return after(checkpoints.last().step, freeSlots(loop)); };
  if (loop.trips < 0 && loop.position >= next() && !freeSlots(loop)) {
    thin(loop, 2);
    loop.stride = std::min(2 * loop.stride, far);
  }
  bool save = loop.position >= next() && freeSlots(loop);
  int64_t last = save ? after(loop.position, freeSlots(loop) - 1) : next();
  // Later steps may push more than the ones so far, so an estimate is not trusted for long.
  int64_t trusted = std::min(2 * loop.position, loop.trips < 0 ? far : loop.trips);
  assign(loop, save, last > loop.position ? std::min(last, trusted) : trusted, Mode::Plain);
}

void Budget::replay(Loop &loop) {
  int64_t steps = loop.end - loop.position, bytes = loop.endTaped - loop.taped;
  bool isSaved = checkpoints.last().step == loop.position;
  if (steps > 1 && bytes > loop.segment) {
    int64_t each = std::min(stepsPerSegment(loop.segment, steps, bytes), steps - 1);
    int64_t free = freeSlots(loop), save = !isSaved && free;
    int64_t ahead = each * binomial::advance(ceilDivide(steps, each), 1 + free - save);
    loop.phase = Phase::Advancing;
    return assign(loop, save, loop.position + ahead, Mode::Plain);
  }
  if (isSaved)
    checkpoints.drop();
  if (!loop.position)
    checkpoints.drop();
  loop.held -= isSaved && loop.position;
  Mode inner = Mode::Taped;
  if (bytes > loop.segment && !loop.children.empty()) {
    // Scheduling the inner loops runs them once more, so it must save much, or be the only way.
    int64_t room = loop.ceiling - checkpoints.bytes(), scheduled = scheduledStepOf(loop);
    if (scheduled <= room && bytes > std::min(room, 4 * std::max(scheduled, settings.segment)))
      inner = Mode::Scheduled, bytes = loop.largest.step;
  }
  int64_t around = limit - loop.ceiling; // What the steps around this loop have on their tapes.
  peak = std::max(peak, checkpoints.bytes() + around + bytes);
  usage[loop.number].tapeBytes = std::max(usage[loop.number].tapeBytes, bytes);
  loop.phase = Phase::Taping;
  assign(loop, false, loop.end, inner);
  loop.end = loop.position;
  loop.endTaped = loop.taped;
}

// The protocol.

bool Budget::enter(int64_t number, int64_t trips, int64_t fixed, int64_t state) {
  Loop &loop = loops[number];
  Mode mode = loop.parent->inner;
  loop.trips = trips;
  loop.position = loop.taped = 0;
  if (trips) {
    Sizes &largest = loop.largest;
    largest.trips = std::max<int64_t>(largest.trips, 1);
    largest.fixed = std::max(largest.fixed, fixed);
    largest.state = std::max(largest.state, state);
  }
  if (mode != Mode::Scheduled || !trips) {
    loop.phase = Phase::Direct;
    assign(loop, false, trips < 0 ? far : trips, mode == Mode::Taped ? mode : Mode::Plain);
    return false;
  }
  makeRoom(loop, holdOf(loop));
  // The loops after this one get equal shares for their first sweeps.
  const std::vector<Loop *> &siblings = loop.parent->children;
  int64_t sharing = siblings.end() - std::find(siblings.begin(), siblings.end(), &loop);
  int64_t used = checkpoints.bytes();
  loop.ceiling = used + (ceilingInside(*loop.parent) - used) / sharing;
  loop.phase = Phase::FirstSweep;
  loop.stride = 1;
  loop.held = -1;
  checkpoints.list.push_back({number, -1, 0, checkpoints.top});
  assign(loop, true, 1, Mode::Plain);
  checkpoints.list.back().offset += fixed;
  return true;
}

bool Budget::report(int64_t number, int64_t reached, bool running, int64_t bytes, int64_t most,
                    int64_t state) {
  Loop &loop = loops[number];
  if (++reports % reportsPerPoll == 0)
    call->poll();
  Usage &used = usage[number];
  (isReversing ? used.replayed : used.steps) += reached - loop.position;
  loop.position = reached;
  loop.taped += bytes + loop.tapedInside;
  if (loop.phase == Phase::Advancing) {
    replay(loop);
    return true;
  }
  if (loop.phase == Phase::Taping) {
    loop.phase = loop.end ? Phase::Advancing : Phase::Idle;
    if (checkpoints.list.empty())
      checkpoints.shrink(0);
    return false;
  }
  Sizes &largest = loop.largest;
  largest = {std::max({largest.trips, reached, loop.trips}), largest.fixed,
             std::max(largest.state, state), std::max(largest.step, most),
             std::max(largest.whole, loop.taped)};
  used.checkpointBytes = std::max(used.checkpointBytes, largest.state);
  if (loop.phase == Phase::FirstSweep && running && reached != loop.trips) {
    continueFirstSweep(loop);
    return true;
  }
  loop.parent->tapedInside += loop.taped;
  loop.end = reached;
  loop.endTaped = loop.taped;
  loop.phase = loop.phase == Phase::FirstSweep ? Phase::Swept : Phase::Idle;
  return false;
}

bool Budget::rewind(int64_t number) {
  Loop &loop = loops[number];
  if (loop.phase == Phase::Idle)
    return false;
  if (loop.phase == Phase::Swept) {
    if (!isReversing)
      checkLimit();
    makeRoom(loop, workOf(loop) - ownBytes(loop));
    loop.ceiling = ceilingInside(*loop.parent);
    plan(loop);
    keepCheapest(loop);
    checkpoints.shrink(loop.ceiling - loop.reserve);
  }
  const Checkpoint *last = &checkpoints.last(), *start = last - loop.held;
  restoring = start[-1].offset;
  fixedLeft = start->offset - restoring;
  stateOffset = last->offset;
  loop.position = last->step;
  loop.taped = last->taped;
  replay(loop);
  return true;
}

void *Budget::restore(int64_t bytes) {
  int64_t &offset = fixedLeft > 0 ? restoring : stateOffset;
  fixedLeft -= bytes;
  offset += bytes;
  return checkpoints.at(offset - bytes);
}

} // namespace loopgrad
