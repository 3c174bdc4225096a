// What each instruction of a pipe does, and how long it takes.
#pragma once

#include "Simulator/Memory.h"

namespace loopgrad::simulator {

/// The rates of an NPU's description.
struct Rates {
  int64_t vectorBytes, cubeF32Cycles, coreBandwidth, totalBandwidth, localBandwidth;
  int64_t globalLatency, localLatency;
};

/// An instruction that the scalar unit has handed on, with its registers read.
struct Command {
  const Instruction *instruction;
  std::array<Number, registerCount> values;
  double issued;
  VectorClock known; // The scalar unit's, at that time.

  int64_t immediate(int k) const { return instruction->immediates[k]; }
  int64_t operator[](int k) const { return values[k].integer; }
};

struct Cost {
  double busy, latency; // Its pipe is free after the first, and its result is there after both.
  int64_t globalBytes;
};

Pipe pipeOf(const Instruction &instruction);

/// `bandwidth` is this core's share of global memory's, in bytes a cycle.
Cost costOf(const Command &command, const Rates &rates, double bandwidth);

void perform(const Command &command, Memories &memories, const VectorClock &known);

} // namespace loopgrad::simulator
