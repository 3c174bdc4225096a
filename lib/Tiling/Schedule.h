// Split tiling of deferred statements, for threads.
#pragma once

#include "Tiling/Strips.h"

namespace loopgrad::tiling {

/// Cuts the arrays into bands. Each band's tile takes the iterations that depend on no other band,
/// which is a trapezoid in space and time. A second round, with the cuts half-way between, takes
/// the triangles that are left. The rest, such as the seam of a periodic grid, runs in order.
///
/// Every iteration runs once and after all that it depends on, so tiles never change a result.
/// A failure jumps out of `run`, which therefore keeps all its memory in members.
class Schedule {
public:
  explicit Schedule(Program &program) : program(program) {}

  void run(Call &call, int64_t blockBytes);

private:
  /// A band's part of a region, and how much of that is clear of the iterations left for later.
  struct Share {
    Span span, readable, writable;
  };

  /// A region's shares, which belong to consecutive bands.
  struct Shares {
    size_t offset = 0;
    int64_t firstBand = 0, count = 0;
  };

  template <int round>
  void runRound(Call &call);
  int64_t bandOf(double position) const;
  double startOf(int64_t band) const;
  void shareRegions();
  void assign(Piece piece);
  /// The iterations of a piece that a band may run.
  Piece narrowed(Piece piece, int64_t band);
  void postpone(Piece piece);
  void runInOrder(Call &call);

  Program &program;
  Layout layout;
  Strips strips;
  /// Only the first round has strips.
  bool hasStrips = false;
  double advance = 0;
  /// The first and the last of the `bands` are cut short by `shift` of one.
  int64_t bands = 0, bandsPerUnit = 0;
  double shift = 0;
  std::vector<Wavefront> tiles;
  std::vector<Wavefront *> busy[2];
  std::vector<Shares> sharesByRegion;
  std::vector<Share> shares;
  std::vector<Piece> pieces, postponed, tasks;
};

} // namespace loopgrad::tiling
