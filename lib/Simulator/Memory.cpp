#include "Simulator/Memory.h"

#include <algorithm>

namespace loopgrad::simulator {
namespace {

constexpr int64_t granuleBytes = 32;

std::string place(Space space, int64_t address) {
  return "byte " + std::to_string(address) + " of " + spaceNames[space] +
         (space == global ? " memory" : "");
}

} // namespace

Memories::Memories(char *globalMemory, const std::array<int64_t, spaceCount> &capacities)
    : capacities(capacities), starts{globalMemory} {
  for (int space = ub; space < spaceCount; ++space) {
    scratchpads[space].assign(capacities[space], char(0xFF)); // A NaN of every type.
    histories[space].resize(capacities[space] / granuleBytes + 1);
    starts[space] = scratchpads[space].data();
  }
}

char *Memories::locate(const Region &region) const {
  __int128 size = itemsize(region.type), low = region.address, high = low + size;
  for (__int128 reach : {__int128(region.rows - 1) * region.rowStride,
                         __int128(region.columns - 1) * region.columnStride})
    (reach < 0 ? low : high) += std::clamp<__int128>(reach, INT64_MIN, INT64_MAX) * size;
  if (low < 0 || high > capacities[region.space])
    throw Fault("an address is out of range: " + place(region.space, low < 0 ? low : high - 1) +
                ", which has " + std::to_string(capacities[region.space]));
  int64_t alignment = region.space == global ? size : region.space >= l0a ? 512 : granuleBytes;
  if (region.address % alignment)
    throw Fault("an address is misaligned: " + place(region.space, region.address));
  return starts[region.space] + region.address;
}

void Memories::touch(const Region &region, bool writes, Pipe pipe, const VectorClock &known) {
  if (region.space == global)
    return;
  auto race = [&](int64_t part, int other, const char *access) {
    throw Fault(std::string("a race: the ") + (writes ? "write" : "read") + " of " +
                place(region.space, part * granuleBytes) + " by " + pipeNames[pipe] +
                " has no flag after the " + access + " by " + pipeNames[other]);
  };
  int64_t size = itemsize(region.type);
  int64_t rows = region.rows, rowStride = region.rowStride;
  int64_t columns = region.columns, columnStride = region.columnStride;
  if (std::abs(columnStride) > 1)
    std::swap(rows, columns), std::swap(rowStride, columnStride);
  for (int64_t row = 0; row < (rowStride ? rows : 1); ++row) {
    int64_t first = region.address + row * rowStride * size;
    int64_t last = first + (columns - 1) * columnStride * size;
    for (int64_t part = std::min(first, last) / granuleBytes;
         part <= std::max(first, last) / granuleBytes; ++part) {
      History &seen = histories[region.space][part];
      if (seen.write > known[seen.writer])
        race(part, seen.writer, "write");
      if (!writes) {
        seen.reads[pipe] = known[pipe];
        continue;
      }
      for (int other = 0; other < pipeCount; ++other)
        if (seen.reads[other] > known[other])
          race(part, other, "read");
      seen.write = known[pipe];
      seen.writer = pipe;
    }
  }
}

} // namespace loopgrad::simulator
