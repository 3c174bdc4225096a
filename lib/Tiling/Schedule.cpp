#include "Tiling/Schedule.h"

#include "Runtime/TaskGroup.h"

#include <cmath>
#include <new>

namespace loopgrad::tiling {
namespace {

// Outside the tiles, a statement is shared among threads in tasks of at least this many bytes.
constexpr int64_t taskBytes = 128 << 10;

/// Keeps the larger side of a span that has a hole.
void exclude(Span &span, Span hole) {
  if (!span.overlaps(hole))
    return;
  if (hole.begin - span.begin > span.end - hole.end)
    span.end = std::max(span.begin, hole.begin);
  else
    span.begin = std::min(span.end, hole.end);
}

} // namespace

int64_t Schedule::bandOf(double position) const {
  return int64_t(std::clamp(position * double(bandsPerUnit) + shift, 0.0, double(bands - 1)));
}

double Schedule::startOf(int64_t band) const {
  return (double(band) - shift) / double(bandsPerUnit);
}

void Schedule::shareRegions() {
  sharesByRegion.assign(program.regions.size(), {});
  shares.clear();
  for (size_t region = 0; region < program.regions.size(); ++region) {
    const Placement &placement = layout.regions[region];
    if (!placement.isKnown)
      continue;
    Span all = program.regions[region].span, span{all.begin, all.begin};
    int64_t first = bandOf(placement.origin), last = bandOf(placement.at(double(all.bytes())));
    sharesByRegion[region] = {shares.size(), first, last - first + 1};
    for (int64_t band = first; band <= last; ++band) {
      int64_t bytes = all.bytes();
      if (band < last)
        bytes = placement.countBelow(startOf(band + 1), bytes);
      span = {span.end, std::max(span.end, all.begin + bytes)};
      shares.push_back({span, span, span});
    }
  }
}

Piece Schedule::narrowed(Piece piece, int64_t band) {
  for (const Access &access : program.accessesOf(piece.statement)) {
    if (access.region < 0)
      continue;
    auto [offset, firstBand, count] = sharesByRegion[access.region];
    if (band < firstBand || band >= firstBand + count)
      return {piece.statement, 0, 0};
    const Share &share = shares[offset + (band - firstBand)];
    Span clear = access.isWrite ? share.writable : share.readable;
    piece.first = std::max(piece.first, access.firstFrom(clear.begin));
    piece.end = std::min(piece.end, access.countBelow(clear.end));
  }
  return piece;
}

void Schedule::postpone(Piece piece) {
  if (piece.first >= piece.end)
    return;
  postponed.push_back(piece);
  for (const Access &access : program.accessesOf(piece.statement)) {
    if (access.region < 0)
      continue;
    Span hole = access.during(piece.first, piece.end);
    const Shares &own = sharesByRegion[access.region];
    Share *share = shares.data() + own.offset, *end = share + own.count;
    share = std::partition_point(share, end,
                                 [&](const Share &each) { return each.span.end <= hole.begin; });
    for (; share != end && share->span.begin < hole.end; ++share) {
      exclude(share->writable, hole);
      if (access.isWrite)
        exclude(share->readable, hole);
    }
  }
}

void Schedule::assign(Piece piece) {
  const Placement &placement = layout.statements[piece.statement];
  if (!placement.isKnown || (hasStrips && strips.isWide(piece.statement)))
    return postpone(piece);
  int64_t last = bandOf(placement.at(double(piece.end - 1))), next = piece.first;
  for (int64_t band = bandOf(placement.at(double(piece.first))); band <= last; ++band) {
    int64_t end = band < last ? placement.countBelow(startOf(band + 1), piece.end) : piece.end;
    Piece taken = narrowed({piece.statement, next, end}, band);
    if (taken.first < taken.end) {
      tiles[band].pieces.push_back(taken);
      postpone({piece.statement, next, taken.first});
      next = taken.end;
    }
  }
  postpone({piece.statement, next, piece.end});
}

// Each round has a job of its own, since `TaskGroup` remembers which jobs were brief.
template <int round>
void Schedule::runRound(Call &call) {
  bands = bandsPerUnit + round;
  shift = round / 2.0;
  tiles.resize(bandsPerUnit + 1);
  for (Wavefront &tile : tiles)
    tile.pieces.clear();
  shareRegions();
  postponed.clear();
  for (Piece piece : pieces)
    assign(piece);
  pieces.swap(postponed);
  busy[round].clear();
  for (Wavefront &tile : tiles)
    if (!tile.pieces.empty())
      busy[round].push_back(&tile);

  Job job = [](Call *task, void *captures, int64_t number) {
    Schedule &self = *static_cast<Schedule *>(captures);
    Wavefront *tile = self.busy[round][number];
    try {
      tile->plan(self.program, self.layout, self.advance);
    } catch (const std::bad_alloc &) {
      tile = nullptr;
    }
    if (!tile)
      task->stop(Outcome::OutOfMemory, 0);
    if (!self.hasStrips)
      return tile->run(task, self.program);
    for (int64_t strip = 0; strip < self.strips.count(); ++strip)
      tile->run(task, self.program, self.strips.columnsOf(strip));
  };
  TaskGroup::run(&call, job, this, int64_t(busy[round].size()));
}

void Schedule::runInOrder(Call &call) {
  Job job = [](Call *task, void *captures, int64_t number) {
    Schedule &self = *static_cast<Schedule *>(captures);
    self.program.run(task, self.tasks[number]);
  };
  for (auto next = pieces.begin(); next != pieces.end();) {
    size_t statement = next->statement;
    int64_t width = 1, iterations = 0;
    for (const Access &access : program.accessesOf(statement))
      width += access.width;
    auto end = next;
    for (; end != pieces.end() && end->statement == statement; ++end)
      iterations += end->end - end->first;
    if (iterations == 1 || iterations * width < 2 * taskBytes) {
      for (; next != end; ++next)
        program.run(&call, *next);
      continue;
    }
    int64_t size = std::max(taskBytes / width, iterations / (4 * call.threads)) + 1;
    for (tasks.clear(); next != end; ++next)
      for (int64_t first = next->first; first < next->end; first += size)
        tasks.push_back({statement, first, std::min(first + size, next->end)});
    TaskGroup::run(&call, job, this, int64_t(tasks.size()));
    call.poll();
  }
}

void Schedule::run(Call &call, int64_t blockBytes) {
  layout.place(program);
  advance = layout.advance(program, blockBytes);
  // With one band, a copy from the last row to the first would hold up its whole wavefront.
  bandsPerUnit = std::max(2, call.threads);
  pieces.clear();
  for (size_t statement = 0; statement < program.statements.size(); ++statement)
    pieces.push_back({statement, 0, program.statements[statement].count});
  hasStrips = strips.plan(program, layout, blockBytes);
  runRound<0>(call);
  hasStrips = false;
  runRound<1>(call);
  runInOrder(call);
}

} // namespace loopgrad::tiling
