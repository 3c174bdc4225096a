#include "Tiling/Queue.h"

#include "Runtime/Call.h"

#include <cstring>

namespace loopgrad::tiling {
namespace {

constexpr int64_t page = 4096;
// Short leading axes, such as that of stacked fields, get an access for each of so many slabs.
constexpr int64_t mostSlabs = 32;
// The rows of a stencil are one access if they are at most so many iterations apart.
constexpr int64_t widestStencil = 8;
constexpr size_t mostStatements = 1 << 16, mostReusable = 16;

const FootprintAxis *axesOf(const Footprint &footprint) {
  return reinterpret_cast<const FootprintAxis *>(&footprint + 1);
}

/// The bytes that the axes from `first` on cover, from the element at their origin, if those that
/// the loops move along have at most so many positions.
Span hull(const Footprint &footprint, int64_t first, int64_t rows = unlimited,
          int64_t columns = unlimited) {
  Span span{0, footprint.itemsize};
  for (int64_t axis = first; axis < footprint.rank; ++axis) {
    auto [extent, stride] = axesOf(footprint)[axis];
    if (axis == footprint.rows.axis)
      extent = std::min(extent, rows);
    else if (axis == footprint.columns.axis)
      extent = std::min(extent, columns);
    int64_t reach = (extent - 1) * stride * footprint.itemsize;
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

/// The bytes between the positions that a loop moves along. 0 unless it moves forwards.
int64_t pitchOf(const Footprint &footprint, FootprintPart part) {
  if (part.axis < 0)
    return 0;
  return std::max<int64_t>(0, axesOf(footprint)[part.axis].stride * footprint.itemsize);
}

enum CopySlot { Source, Target, Bytes, RowBytes, ColumnBytes, CopySlots };

void copy(Call *, const Slot *slots, int64_t row, int64_t endRow, int64_t first, int64_t end) {
  int64_t rowBytes = slots[RowBytes].integer, columnBytes = slots[ColumnBytes].integer;
  for (; row < endRow; ++row) {
    int64_t offset = row * rowBytes + first * columnBytes;
    std::memcpy(static_cast<char *>(slots[Target].pointer) + offset,
                static_cast<char *>(slots[Source].pointer) + offset,
                std::min((end - first) * columnBytes, slots[Bytes].integer - offset));
  }
}

} // namespace

void Queue::begin(int64_t stepsPerTile, int64_t bytesPerBlock) {
  mostSteps = stepsPerTile;
  blockBytes = bytesPerBlock;
  steps = largestSpan = 0;
}

void Queue::beginStep() {
  if (steps++ < mostSteps)
    return;
  flush();
  steps = 1;
}

void Queue::flush() {
  for (const auto &[begin, region] : regions)
    program.regions.push_back(region);
  if (!program.statements.empty())
    schedule.run(call, blockBytes);
  program.statements.clear();
  program.accesses.clear();
  program.sections.clear();
  program.captures.clear();
  program.regions.clear();
  regions.clear();
  for (void *buffer : withheld)
    call.release(buffer);
  for (Retired each : reusable)
    call.release(each.buffer);
  withheld.clear();
  reusable.clear();
}

void Queue::describe(const Slot *pointers, const Footprints &footprints) {
  described.clear();
  sections.clear();
  const auto *next = reinterpret_cast<const Footprint *>(&footprints + 1);
  for (int64_t number = 0; number < footprints.count; ++number) {
    const FootprintAxis *axes = axesOf(*next), *end = axes + next->rank;
    if (std::all_of(axes, end, [](FootprintAxis axis) { return axis.extent > 0; }))
      describe(*next, reinterpret_cast<Address>(pointers[next->slot].pointer), 0, 1);
    next = reinterpret_cast<const Footprint *>(end);
  }
}

void Queue::describe(const Footprint &footprint, Address start, int64_t firstAxis, int64_t slabs) {
  int64_t pitch = pitchOf(footprint, footprint.rows);
  if (firstAxis < (pitch ? footprint.rows.axis : footprint.rank)) {
    auto [extent, stride] = axesOf(footprint)[firstAxis];
    stride *= footprint.itemsize;
    bool hasGaps = std::abs(stride) >= hull(footprint, firstAxis + 1).bytes() + page;
    if (extent == 1 || (slabs * extent <= mostSlabs && (pitch || hasGaps))) {
      for (int64_t slab = 0; slab < extent; ++slab)
        describe(footprint, start + slab * stride, firstAxis + 1, slabs * extent);
      return;
    }
  }
  auto access = [&](Span all, int64_t stride, Span one) -> Access {
    return {{start + all.begin, start + all.end},
            stride,
            (stride ? one : all).bytes(),
            footprint.isWritten != 0};
  };
  note(access(hull(footprint, firstAxis), pitch * footprint.rows.advance,
              hull(footprint, firstAxis, footprint.rows.size)));
  int64_t rows = pitch ? 1 : unlimited;
  int64_t step = footprint.columns.axis < firstAxis ? 0 : pitchOf(footprint, footprint.columns);
  sections.push_back({access(hull(footprint, firstAxis, rows), step * footprint.columns.advance,
                             hull(footprint, firstAxis, rows, footprint.columns.size)),
                      pitch, footprint.lead * footprint.itemsize});
}

void Queue::note(Access access) {
  for (Access &other : described) {
    if (other.stride != access.stride || other.isWrite != access.isWrite ||
        !other.all.overlaps(access.all) ||
        std::abs(other.all.begin - access.all.begin) > widestStencil * access.stride)
      continue;
    Address reach = std::max(other.all.begin + other.width, access.all.begin + access.width);
    other.all = {std::min(other.all.begin, access.all.begin),
                 std::max(other.all.end, access.all.end)};
    other.width = reach - other.all.begin;
    return;
  }
  described.push_back(access);
}

bool Queue::conflicts(Span span, bool isWrite) const {
  for (auto next = regions.lower_bound(span.end); next != regions.begin();) {
    const Region &region = (--next)->second;
    if (region.span.end <= span.begin)
      break;
    if (isWrite || region.isWritten)
      return true;
  }
  return false;
}

bool Queue::hasConflict() const {
  return std::any_of(described.begin(), described.end(),
                     [&](const Access &access) { return conflicts(access.all, access.isWrite); });
}

void Queue::addToRegions(const Access &access) {
  Region merged{access.all, access.isWrite};
  auto next = regions.lower_bound(merged.span.end);
  while (next != regions.begin() && std::prev(next)->second.span.end > access.all.begin) {
    const Region &old = std::prev(next)->second;
    merged.span = {std::min(merged.span.begin, old.span.begin),
                   std::max(merged.span.end, old.span.end)};
    merged.isWritten |= old.isWritten;
    regions.erase(std::prev(next));
  }
  regions.emplace_hint(next, merged.span.begin, merged);
}

bool Queue::isSmall(int64_t bytes) const { return bytes <= largestSpan / 16; }

void Queue::submit(Deferred job, const Slot *captures, int64_t slots, int64_t rows,
                   int64_t columns) {
  if (rows <= 0 || columns <= 0)
    return;
  int64_t span = 0;
  for (const Access &access : described)
    span = std::max(span, access.all.bytes());
  if ((rows == 1 || isSmall(span)) && !hasConflict())
    return job(&call, captures, 0, rows, 0, columns);
  if (rows > 1)
    largestSpan = std::max(largestSpan, span);
  size_t firstAccess = program.accesses.size(), firstSection = program.sections.size();
  program.statements.push_back({job, rows, columns, program.captures.size(), firstAccess,
                                firstAccess + described.size(), firstSection,
                                firstSection + sections.size()});
  program.captures.insert(program.captures.end(), captures, captures + slots);
  program.accesses.insert(program.accesses.end(), described.begin(), described.end());
  program.sections.insert(program.sections.end(), sections.begin(), sections.end());
  for (const Access &access : described)
    addToRegions(access);
  if (program.statements.size() >= mostStatements)
    flush();
}

void Queue::defer(Deferred job, const Slot *captures, int64_t slots, int64_t rows, int64_t columns,
                  const Footprints &footprints) {
  describe(captures, footprints);
  submit(job, captures, slots, rows, columns);
}

void Queue::deferCopy(const char *source, char *target, int64_t bytes, int64_t rowBytes,
                      int64_t columnBytes) {
  if (bytes <= 0)
    return;
  bool hasRows = rowBytes > 0;
  if (!hasRows)
    rowBytes = columnBytes = std::min(page, bytes);
  Slot captures[CopySlots];
  captures[Source].pointer = const_cast<char *>(source);
  captures[Target].pointer = target;
  captures[Bytes].integer = bytes;
  captures[RowBytes].integer = rowBytes;
  captures[ColumnBytes].integer = columnBytes;
  described.clear();
  sections.clear();
  for (CopySlot end : {Source, Target}) {
    auto start = reinterpret_cast<Address>(captures[end].pointer);
    Span all{start, start + bytes};
    described.push_back({all, bytes > rowBytes ? rowBytes : 0, rowBytes, end == Target});
    if (hasRows)
      sections.push_back(
          {{{start, start + rowBytes}, columnBytes, columnBytes, end == Target}, rowBytes, 0});
    else
      sections.push_back({{all, 0, bytes, end == Target}, 0, -1});
  }
  submit(copy, captures, CopySlots, (bytes + rowBytes - 1) / rowBytes, rowBytes / columnBytes);
}

void Queue::await(const Slot *pointers, const Footprints &footprints) {
  describe(pointers, footprints);
  if (hasConflict())
    flush();
}

void *Queue::obtain(int64_t bytes) {
  // With another size, the rows of the old content would drift away from those of the new.
  for (size_t number = reusable.size(); number--;) {
    if (auto [buffer, size] = reusable[number]; size == bytes) {
      reusable.erase(reusable.begin() + number);
      return buffer;
    }
  }
  if (bytes >= 0 && bytes < int64_t(1) << 56)
    if (void *buffer = call.tryAllocate(bytes))
      return buffer;
  flush();
  return call.allocate(bytes);
}

void Queue::retire(void *buffer, int64_t bytes) {
  auto start = reinterpret_cast<Address>(buffer);
  if (!conflicts({start, start + int64_t(Block::of(buffer)->bytes)}, true))
    return call.release(buffer);
  if (isSmall(bytes))
    return withheld.push_back(buffer);
  reusable.push_back({buffer, bytes});
  if (reusable.size() > mostReusable)
    flush();
}

} // namespace loopgrad::tiling
