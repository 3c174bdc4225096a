// A core's memories. They know which pipe last touched each part, and so can see a race.
#pragma once

#include "Simulator/Instructions.h"

#include <array>
#include <stdexcept>

namespace loopgrad::simulator {

/// What a program did wrong.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// For each pipe, the number of the last of its instructions that is known to be done.
using VectorClock = std::array<int64_t, pipeCount>;

struct Region {
  Space space;
  Type type;
  int64_t address, rowStride, columnStride, rows, columns;
};

class Memories {
public:
  /// `capacities` has the bytes of each space. Global memory is the caller's.
  Memories(char *globalMemory, const std::array<int64_t, spaceCount> &capacities);

  /// The region's first element, if all of it is in range and aligned.
  char *locate(const Region &region) const;

  /// Records an access by instruction number `known[pipe]`. Throws a Fault for a race: an earlier,
  /// conflicting access by another pipe that is not known to be done.
  void touch(const Region &region, bool writes, Pipe pipe, const VectorClock &known);

private:
  struct History {
    VectorClock reads{};
    int64_t write = 0;
    Pipe writer = scalarPipe;
  };

  std::array<int64_t, spaceCount> capacities;
  std::array<char *, spaceCount> starts;
  std::array<std::vector<char>, spaceCount> scratchpads;
  std::array<std::vector<History>, spaceCount> histories;
};

} // namespace loopgrad::simulator
