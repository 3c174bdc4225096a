// Reversing a tree of loops within a number of bytes. dialects/diff/Checkpointing.td has the
// protocol.
//
// A loop's first sweep tapes nothing. It counts what each step would push, and takes checkpoints:
// binomially if the trip count is known, and otherwise evenly, thinning them when they fill their
// share. The reversal then tapes one segment at a time, from the last, and reaches each by
// binomial checkpointing. Inner loops are taped along with a segment. If one step is too large for
// that, it is a segment of its own, and its inner loops are treated as outermost ones.
#pragma once

#include "Runtime/Abi.h"
#include "Runtime/Checkpoints.h"

namespace loopgrad {

class Budget {
public:
  /// What a loop has done in the call so far.
  struct Usage {
    int64_t steps = 0, replayed = 0, checkpoints = 0, checkpointBytes = 0, tapeBytes = 0;
  };

  Budget(Call *call, const BudgetSettings &settings, const int64_t *parents);

  /// Starts a gradient. A derivative op in a loop has one budget for all its runs.
  void open();
  bool enter(int64_t number, int64_t trips, int64_t fixed, int64_t state);
  bool report(int64_t number, int64_t reached, bool running, int64_t bytes, int64_t most,
              int64_t state);
  bool rewind(int64_t number);
  void *save(int64_t bytes) { return checkpoints.append(bytes, limit); }
  void *restore(int64_t bytes);

  SweepTask task{}; // Compiled code reads it at the budget's address.
  const BudgetSettings settings;
  std::vector<Usage> usage;
  /// The most bytes of checkpoints and tapes at any time, and the least budget that would do.
  int64_t peak = 0, least = 0;

private:
  enum class Mode { Plain, Taped, Scheduled };
  enum class Phase { Idle, Direct, FirstSweep, Swept, Advancing, Taping };

  /// The largest sizes that any run of a loop has had.
  struct Sizes {
    int64_t trips = 0, fixed = 0, state = 0;
    int64_t step = 0;  // What one step pushes, without its inner loops.
    int64_t whole = 0; // What the loop pushes, with them.
  };

  struct Loop {
    Loop *parent = nullptr;
    std::vector<Loop *> children;
    int64_t number = -1;
    Sizes largest;
    Phase phase = Phase::Idle;
    Mode inner = Mode::Plain; // How its children run in the current task.
    int64_t trips = 0;
    int64_t position = 0, taped = 0; // The sweep's step, and what the steps before it would push.
    int64_t end = 0, endTaped = 0;   // The same for the first step that is reversed already.
    int64_t tapedInside = 0;         // By its children, in the current task.
    int64_t held = 0;                // Its checkpoints after the first.
    int64_t ceiling = 0;             // For all checkpoints, and the tapes from here inwards.
    int64_t reserve = 0;             // The part of that which is kept free of checkpoints.
    int64_t segment = 0, stride = 1;
  };

  // The least bytes that a loop needs.
  static int64_t slotOf(const Loop &loop);      // For one checkpoint.
  static int64_t holdOf(const Loop &loop);      // From its first sweep until its reversal.
  static int64_t workOf(const Loop &loop);      // During its reversal, besides those.
  static int64_t spareOf(const Loop &loop);     // For the checkpoints that bound the repetitions.
  static int64_t tapedStepOf(const Loop &loop); // For one step, with its inner loops taped.
  static int64_t scheduledStepOf(const Loop &loop); // For one step, with its inner loops replayed.

  void checkLimit();
  int64_t ceilingInside(const Loop &parent) const;
  int64_t ownBytes(const Loop &loop) const;
  int64_t freeSlots(const Loop &loop) const;
  void plan(Loop &loop);
  void thin(Loop &loop, int64_t stride);
  void makeRoom(const Loop &loop, int64_t bytes);
  void keepCheapest(Loop &loop);
  void assign(Loop &loop, bool save, int64_t last, Mode inner);
  void continueFirstSweep(Loop &loop);
  void replay(Loop &loop);

  Call *call;
  Checkpoints checkpoints;
  std::vector<Loop> loops; // The last stands for the function around them.
  int64_t limit = 0, reports = 0;
  bool isReversing = false;
  int64_t restoring = 0, fixedLeft = 0, stateOffset = 0;
};

} // namespace loopgrad
