// The work that a tiled loop has deferred, and the memory that each iteration of it touches.
#pragma once

#include "Runtime/Abi.h"

#include <algorithm>
#include <vector>

namespace loopgrad::tiling {

using Address = int64_t;

constexpr int64_t unlimited = INT64_MAX;

/// The bytes from `begin` up to `end`.
struct Span {
  Address begin, end;

  int64_t bytes() const { return end - begin; }
  bool overlaps(Span other) const { return begin < other.end && other.begin < end; }
};

/// Iteration `i` stays within the `width` bytes at `all.begin + i * stride`, and within `all`.
struct Access {
  Span all;
  int64_t stride, width;
  bool isWrite;
  /// Its number in the schedule, or -1 if no dependence passes through it.
  int region = -1;

  Span during(int64_t first, int64_t end) const {
    return {all.begin + first * stride, std::min(all.end, all.begin + (end - 1) * stride + width)};
  }

  /// How many iterations lie wholly below an address.
  int64_t countBelow(Address limit) const {
    if (limit >= all.end)
      return unlimited;
    int64_t room = limit - all.begin - width;
    return room < 0 || !stride ? 0 : room / stride + 1;
  }

  /// The first iteration that touches nothing below an address.
  int64_t firstFrom(Address limit) const {
    if (limit <= all.begin)
      return 0;
    return stride ? (limit - all.begin + stride - 1) / stride : unlimited;
  }
};

/// A loop whose iterations are independent of each other.
struct Statement {
  Job job;
  int64_t count;
  size_t firstCapture, firstAccess, endAccess;
};

/// Accesses whose spans overlap, directly or through others. It is mostly one array.
struct Region {
  Span span;
  bool isWritten;
};

/// Consecutive iterations of a statement.
struct Piece {
  size_t statement;
  int64_t first, end;
};

/// Statements in the order of the program.
struct Program {
  std::vector<Statement> statements;
  std::vector<Access> accesses;
  std::vector<Slot> captures;
  /// By address. They are disjoint.
  std::vector<Region> regions;

  struct Accesses {
    Access *first, *last;
    Access *begin() const { return first; }
    Access *end() const { return last; }
  };

  Accesses accessesOf(size_t statement) {
    const Statement &found = statements[statement];
    return {accesses.data() + found.firstAccess, accesses.data() + found.endAccess};
  }

  void run(Call *call, Piece piece) {
    const Statement &found = statements[piece.statement];
    for (int64_t iteration = piece.first; iteration < piece.end; ++iteration)
      found.job(call, captures.data() + found.firstCapture, iteration);
  }
};

} // namespace loopgrad::tiling
