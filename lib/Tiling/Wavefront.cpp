#include "Tiling/Wavefront.h"

#include "Runtime/Call.h"

#include <cmath>
#include <numeric>

namespace loopgrad::tiling {
namespace {

constexpr double mostSweeps = 1 << 13;
constexpr size_t runsBetweenPolls = 256;

} // namespace

bool Wavefront::Lowest::add(const Access &access, Address address) {
  bool isLower = address < (access.isWrite ? write : touch);
  touch = std::min(touch, address);
  if (access.isWrite)
    write = std::min(write, address);
  return isLower;
}

Wavefront::Lowest *Wavefront::tableOf(const Access &access) {
  if (access.region < 0 || pending[access.region].table < 0)
    return nullptr;
  return &lowest[pending[access.region].table];
}

int64_t Wavefront::planPoint(Program &program, Piece piece, int64_t sweep) {
  auto accesses = program.accessesOf(piece.statement);
  for (const Access &access : accesses) {
    if (Lowest *table = tableOf(access)) {
      Address end = access.during(piece.first, piece.end).end;
      auto isInTheWay = [&](const Lowest &after) { return after.limitFor(access) < end; };
      sweep = std::partition_point(table + sweep, table + sweeps, isInTheWay) - table;
    }
  }
  runs.push_back({sweep, piece});
  for (const Access &access : accesses) {
    if (Lowest *table = tableOf(access)) {
      Address begin = access.during(piece.first, piece.end).begin;
      for (int64_t earlier = sweep; earlier-- && table[earlier].add(access, begin);) {
      }
    }
  }
  return sweep;
}

int64_t Wavefront::planRows(Program &program, Piece piece, int64_t earliest,
                            const Placement &placement) {
  auto accesses = program.accessesOf(piece.statement);
  for (int64_t sweep = 0, done = piece.first;; ++sweep) {
    int64_t reach = piece.end;
    if (sweep < earliest)
      reach = done;
    else if (sweep + 1 < sweeps)
      reach = placement.countBelow(start + double(sweep + 1) * advance, reach);
    for (const Access &access : accesses)
      if (Lowest *table = tableOf(access); table && reach > done)
        reach = std::min(reach, access.countBelow(table[sweep].limitFor(access)));
    if (reach > done) {
      runs.push_back({sweep, {piece.statement, done, reach}});
      done = reach;
    }
    if (done == piece.end) // Nothing is pending after the last sweep, so it ends there at last.
      return sweep;
    for (const Access &access : accesses)
      if (Lowest *table = tableOf(access))
        table[sweep].add(access, access.during(done, piece.end).begin);
  }
}

void Wavefront::plan(Program &program, const Layout &layout, double wanted) {
  start = INFINITY;
  double end = -INFINITY;
  for (Piece piece : pieces) {
    start = std::min(start, layout.statements[piece.statement].at(piece.first));
    end = std::max(end, layout.statements[piece.statement].at(piece.end - 1));
  }
  // A sweep should not end just at a row, where rounding would decide on which side that falls.
  start -= layout.statements[layout.heaviest].slope / 4;
  advance = std::max(wanted, (end - start) / mostSweeps);
  sweeps = advance > 0 && !pieces.empty() ? int64_t((end - start) / advance) + 1 : 1;

  pending.assign(program.regions.size(), {});
  lowest.clear();
  runs.clear();
  for (Piece piece : pieces) {
    int64_t sweep = 0;
    for (const Access &access : program.accessesOf(piece.statement)) {
      if (access.region < 0)
        continue;
      Pending &region = pending[access.region];
      if (layout.regions[access.region].slope == 0) {
        sweep = std::max(sweep, access.isWrite ? region.lastTouch : region.lastWrite);
      } else if (region.table < 0) {
        region.table = int64_t(lowest.size());
        lowest.resize(lowest.size() + sweeps);
      }
    }
    if (piece.end - piece.first == 1)
      sweep = planPoint(program, piece, sweep);
    else
      sweep = planRows(program, piece, sweep, layout.statements[piece.statement]);
    for (const Access &access : program.accessesOf(piece.statement)) {
      if (access.region < 0)
        continue;
      Pending &region = pending[access.region];
      region.lastTouch = std::max(region.lastTouch, sweep);
      if (access.isWrite)
        region.lastWrite = sweep;
    }
  }

  // A counting sort, which keeps the program's order within each sweep.
  offsets.assign(sweeps + 1, 0);
  for (const Run &each : runs)
    ++offsets[each.sweep + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  ordered.resize(runs.size());
  for (const Run &each : runs)
    ordered[offsets[each.sweep]++] = each.piece;
}

void Wavefront::run(Call *call, Program &program, const Range *columns) {
  for (size_t number = 0; number < ordered.size(); ++number) {
    Piece piece = ordered[number];
    if (!columns)
      program.run(call, piece);
    else if (Range some = columns[piece.statement]; some.first < some.end)
      program.run(call, piece, some);
    if (number % runsBetweenPolls == 0)
      call->poll();
  }
}

} // namespace loopgrad::tiling
