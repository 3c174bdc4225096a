#include "Tiling/Layout.h"

#include <cmath>

namespace loopgrad::tiling {
namespace {

// A statement of one iteration has no position if it covers more of an array than this.
constexpr double widestPoint = 0.25;

} // namespace

int64_t Placement::countBelow(double position, int64_t most) const {
  if (position <= origin)
    return 0;
  if (!(position < at(most)))
    return most;
  return std::min(most, int64_t(std::ceil((position - origin) / slope)));
}

double Layout::advance(Program &program, int64_t blockBytes) const {
  int64_t iterations = std::max<int64_t>(1, blockBytes / program.strideOf(heaviest));
  return statements[heaviest].slope * double(iterations);
}

void Layout::numberRegions(Program &program) {
  constexpr int64_t nobody = -1, several = -2;
  users.assign(program.regions.size(), nobody);
  weights.assign(program.statements.size(), 0);
  for (size_t statement = 0; statement < program.statements.size(); ++statement) {
    for (Access &access : program.accessesOf(statement)) {
      access.region = int(program.regionAt(access.all.begin));
      int64_t &user = users[access.region];
      user = user == nobody || user == int64_t(statement) ? int64_t(statement) : several;
      weights[statement] += program.statements[statement].count * access.width;
    }
  }
  for (Access &access : program.accesses)
    if (users[access.region] != several || !program.regions[access.region].isWritten)
      access.region = -1;
}

bool Layout::spread(Program &program, size_t statement) {
  bool isLoop = program.statements[statement].count > 1;
  auto counts = [&](const Access &each) { return each.region >= 0 && (each.stride || !isLoop); };
  auto middle = [&](const Access &each) {
    return double(each.all.begin - program.regions[each.region].span.begin) + each.width / 2.0;
  };
  Placement &own = statements[statement];
  for (const Access &access : program.accessesOf(statement)) {
    if (!counts(access) || !regions[access.region].isKnown)
      continue;
    const Placement &region = regions[access.region];
    if (!isLoop && region.slope * access.width > widestPoint)
      return own.isKnown = false;
    double slope = isLoop ? region.slope * access.stride : 0;
    if (!own.isKnown || (region.slope > 0 && !isLoop))
      own = {true, region.at(middle(access)), slope};
  }
  if (!own.isKnown)
    return false;
  for (const Access &access : program.accessesOf(statement)) {
    if (counts(access) && !regions[access.region].isKnown) {
      double slope = isLoop ? own.slope / access.stride : 0;
      regions[access.region] = {true, own.origin - slope * middle(access), slope};
    }
  }
  return true;
}

void Layout::place(Program &program) {
  numberRegions(program);
  size_t count = program.statements.size();
  regions.assign(program.regions.size(), {});
  statements.assign(count, {});
  loops.clear();
  for (size_t statement = 0; statement < count; ++statement)
    if (program.statements[statement].count > 1)
      loops.push_back(statement);
  // The heavy statements decide. A light one may well copy the last rows to the first.
  std::sort(loops.begin(), loops.end(), [&](size_t one, size_t other) {
    return std::pair(-weights[one], one) < std::pair(-weights[other], other);
  });
  heaviest = loops.empty() ? 0 : loops.front();
  while (!loops.empty()) {
    auto next = std::find_if(loops.begin(), loops.end(),
                             [&](size_t statement) { return spread(program, statement); });
    if (next == loops.end()) {
      next = loops.begin();
      double slope = 1.0 / double(program.statements[*next].count);
      statements[*next] = {true, slope / 2, slope};
      spread(program, *next);
    }
    loops.erase(next);
  }
  // Positions pass along chains of single elements, towards their sources and away from them.
  auto placePoint = [&](size_t statement) {
    if (!statements[statement].isKnown)
      spread(program, statement);
  };
  for (size_t statement = 0; statement < count; ++statement)
    placePoint(statement);
  for (size_t statement = count; statement--;)
    placePoint(statement);
}

} // namespace loopgrad::tiling
