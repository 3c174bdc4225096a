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

/// An access by columns: what the inner loop touches in the first row. The other rows are at
/// multiples of `pitch` from it.
struct Section {
  Access first;
  int64_t pitch;
  /// The bytes from the start of that row of the buffer, or a negative number if that is unknown.
  int64_t lead;
};

/// A loop over `count` rows, and in each over columns. All iterations are independent.
struct Statement {
  Deferred job;
  int64_t count, columns;
  size_t firstCapture, firstAccess, endAccess, firstSection, endSection;
};

struct Range {
  int64_t first = 0, end = 0;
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
  std::vector<Section> sections;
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

  size_t regionAt(Address address) const {
    auto isBelow = [&](const Region &region) { return region.span.end <= address; };
    return std::partition_point(regions.begin(), regions.end(), isBelow) - regions.begin();
  }

  /// The most bytes by which an iteration moves on.
  int64_t strideOf(size_t statement) {
    int64_t most = 1;
    for (const Access &access : accessesOf(statement))
      most = std::max(most, access.stride);
    return most;
  }

  void run(Call *call, Piece piece, Range columns) {
    const Statement &found = statements[piece.statement];
    const Slot *slots = captures.data() + found.firstCapture;
    found.job(call, slots, piece.first, piece.end, columns.first, columns.end);
  }

  void run(Call *call, Piece piece) { run(call, piece, {0, statements[piece.statement].columns}); }
};

} // namespace loopgrad::tiling
