#include "Tiling/Strips.h"

namespace loopgrad::tiling {
namespace {

// A wide statement leaves a seam where it is. That costs little only this near an end.
constexpr double edge = 0.125;
constexpr double mostStrips = 128;

} // namespace

void Strips::findPlanes(Program &program) {
  planes.assign(program.regions.size(), {});
  for (const Section &section : program.sections) {
    if (section.pitch <= 0 || section.lead < 0)
      continue;
    Planes &known = planes[program.regionAt(section.first.all.begin)];
    if (!known.pitch || section.pitch < known.pitch)
      known = {section.pitch, section.first.all.begin - section.lead};
  }
  projection.regions.clear();
  Address next = 0;
  for (size_t number = 0; number < planes.size(); ++number) {
    const Region &region = program.regions[number];
    auto &[pitch, origin] = planes[number];
    int64_t bytes = pitch ? pitch : region.span.bytes();
    if (!pitch)
      origin = region.span.begin;
    projection.regions.push_back({{next, next + bytes}, region.isWritten});
    next += bytes;
  }
}

bool Strips::project(const Section &section, size_t region) {
  auto [pitch, origin] = planes[region];
  auto [plane, isWritten] = projection.regions[region];
  Access access = section.first;
  int64_t offset = access.all.begin - origin, bytes = access.all.bytes();
  if (pitch)
    offset = (offset % pitch + pitch) % pitch;
  bool isAligned = pitch ? section.pitch % pitch == 0 : section.pitch == 0;
  if (isAligned && offset + bytes <= plane.bytes())
    access.all = {plane.begin + offset, plane.begin + offset + bytes};
  else
    access = {plane, 0, plane.bytes(), access.isWrite};
  projection.accesses.push_back(access);
  return pitch && isWritten && access.width > pitch / 4;
}

void Strips::project(Program &program) {
  projection.statements.clear();
  projection.accesses.clear();
  wavefront.pieces.clear();
  wide.clear();
  for (const Statement &statement : program.statements) {
    size_t first = projection.accesses.size();
    bool isWide = false;
    for (size_t number = statement.firstSection; number < statement.endSection; ++number) {
      const Section &section = program.sections[number];
      isWide |= project(section, program.regionAt(section.first.all.begin));
    }
    if (isWide)
      projection.accesses.resize(first);
    else
      wavefront.pieces.push_back({wide.size(), 0, statement.columns});
    wide.push_back(isWide);
    Statement &flat = projection.statements.emplace_back();
    flat.count = statement.columns;
    flat.firstAccess = first;
    flat.endAccess = projection.accesses.size();
  }
}

bool Strips::plan(Program &program, const Layout &rows, int64_t blockBytes) {
  int64_t most = program.statements[rows.heaviest].columns;
  if (most == 1 || program.strideOf(rows.heaviest) <= blockBytes)
    return false;
  findPlanes(program);
  project(program);
  for (size_t statement = 0; statement < wide.size(); ++statement) {
    const Placement &placement = rows.statements[statement];
    double last = placement.at(double(program.statements[statement].count));
    if (wide[statement] && placement.isKnown && last > edge && placement.origin < 1 - edge)
      return false;
  }
  layout.place(projection);
  wavefront.plan(projection, layout,
                 std::max(layout.advance(projection, blockBytes), 1 / mostStrips));
  columns.assign(count() * wide.size(), {});
  for (auto [strip, piece] : wavefront.runsByPiece())
    columns[strip * wide.size() + piece.statement] = {piece.first, piece.end};
  return true;
}

} // namespace loopgrad::tiling
