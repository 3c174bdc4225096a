// Which parts of different arrays and statements belong in one tile.
#pragma once

#include "Tiling/Statement.h"

namespace loopgrad::tiling {

/// A linear map from bytes or iterations to positions. The largest array runs from 0 to 1.
struct Placement {
  bool isKnown = false;
  double origin = 0, slope = 0;

  double at(double offset) const { return origin + slope * offset; }

  /// How many offsets lie below a position, though at most `most`.
  int64_t countBelow(double position, int64_t most) const;
};

/// Positions only steer the schedule. It is right whatever they are.
struct Layout {
  /// Also numbers the regions of the program's accesses.
  void place(Program &program);
  /// The positions that a block of the heaviest statement covers.
  double advance(Program &program, int64_t blockBytes) const;

  std::vector<Placement> regions, statements;
  /// The statement that touches the most bytes.
  size_t heaviest = 0;

private:
  void numberRegions(Program &program);
  /// Places a statement by one of its regions, and then its other regions. False if none is known.
  bool spread(Program &program, size_t statement);

  std::vector<int64_t> weights, users;
  std::vector<size_t> loops;
};

} // namespace loopgrad::tiling
