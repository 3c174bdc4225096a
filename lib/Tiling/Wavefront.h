// Running one tile, so that each statement follows the one before it by a few rows.
#pragma once

#include "Tiling/Layout.h"

namespace loopgrad::tiling {

/// The pieces run in sweeps. In each, every piece goes one block further, or as far as it can
/// without touching what an earlier piece has still to do. That skews them by their dependences.
class Wavefront {
public:
  struct Run {
    int64_t sweep;
    Piece piece;
  };

  /// A sweep advances by `advance` positions.
  void plan(Program &program, const Layout &layout, double advance);
  /// Runs these columns of each statement, or else all.
  void run(Call *call, Program &program, const Range *columns = nullptr);

  int64_t sweepCount() const { return sweeps; }
  const std::vector<Run> &runsByPiece() const { return runs; }

  /// In the order of the program.
  std::vector<Piece> pieces;

private:
  /// What the pieces so far have left undone in a region.
  struct Pending {
    /// In a region with rows: the first of its `Lowest` in `lowest`, which has one for each sweep.
    int64_t table = -1;
    /// In any other: the last sweep that writes it, and the last that touches it.
    int64_t lastWrite = 0, lastTouch = 0;
  };

  /// The lowest addresses that are still to be written, and touched, after a sweep.
  struct Lowest {
    Address write = unlimited, touch = unlimited;

    Address limitFor(const Access &access) const { return access.isWrite ? touch : write; }
    /// Returns whether that changed anything.
    bool add(const Access &access, Address address);
  };

  /// These return the piece's last sweep.
  int64_t planPoint(Program &program, Piece piece, int64_t earliest);
  int64_t planRows(Program &program, Piece piece, int64_t earliest, const Placement &placement);
  Lowest *tableOf(const Access &access);

  int64_t sweeps = 1;
  double start = 0, advance = 0;
  std::vector<Pending> pending;
  std::vector<Lowest> lowest;
  std::vector<Run> runs;
  std::vector<size_t> offsets;
  std::vector<Piece> ordered;
};

} // namespace loopgrad::tiling
