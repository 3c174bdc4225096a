// One core's pipes, run in the order of simulated time.
//
// Cores share nothing but the bandwidth of global memory, of which each gets an equal part. So they
// are simulated one after another.
#pragma once

#include "Simulator/Units.h"

#include <functional>

namespace loopgrad::simulator {

struct Event {
  int64_t core, pipe, opcode;
  double start, cycles;
};

/// What a launch did, in all its cores.
struct Usage {
  double cycles = 0; // Of the slowest core.
  std::array<double, pipeCount> busy{};
  std::array<int64_t, pipeCount> instructions{};
  int64_t globalBytes = 0;
  std::vector<Event> events;
};

struct Launch {
  const Program &program;
  std::vector<int64_t> words;
  int64_t cores;
  /// Whether the pipes move and compute data. The cycles are the same either way.
  bool computes;
  size_t maxEvents;
  std::function<void()> poll;
};

class Simulator {
public:
  Simulator(char *globalMemory, const std::array<int64_t, spaceCount> &capacities, Rates rates)
      : memories(globalMemory, capacities), rates(rates) {}

  /// Throws a Fault for a race, a deadlock, a misused flag or a bad address.
  Usage run(const Launch &launch);

private:
  friend class Core;
  Memories memories;
  Rates rates;
  int64_t serial = 0; // Numbers all instructions, so that earlier launches come before later ones.
};

/// Throws a Fault if an instruction names a register, a type or the like that does not exist.
void validate(const Program &program);

} // namespace loopgrad::simulator
