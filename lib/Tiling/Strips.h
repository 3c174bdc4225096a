// Tiling a second axis, for arrays whose rows are planes too large for a core's cache.
#pragma once

#include "Tiling/Wavefront.h"

namespace loopgrad::tiling {

/// Projects all planes of each array onto one, and plans a wavefront over the columns there. Its
/// sweeps are the strips. Whatever depends on an iteration is then in its strip or in a later one,
/// so a tile may run all its rows for one strip after another.
class Strips {
public:
  /// Returns false if strips would not help.
  bool plan(Program &program, const Layout &layout, int64_t blockBytes);

  /// Whether a statement takes whole planes at once. No strip has it.
  bool isWide(size_t statement) const { return wide[statement]; }

  int64_t count() const { return wavefront.sweepCount(); }
  /// The columns of each statement that a strip has.
  const Range *columnsOf(int64_t strip) const { return &columns[strip * wide.size()]; }

private:
  /// Planes are `pitch` apart, and one begins at `origin`. With no pitch, the region is one plane.
  struct Planes {
    int64_t pitch = 0;
    Address origin = 0;
  };

  void findPlanes(Program &program);
  void project(Program &program);
  /// Returns whether the section takes most of a plane at once.
  bool project(const Section &section, size_t region);

  Program projection;
  Layout layout;
  Wavefront wavefront;
  std::vector<Planes> planes;
  std::vector<bool> wide;
  std::vector<Range> columns;
};

} // namespace loopgrad::tiling
