#include "Simulator/Units.h"

#include <algorithm>
#include <cstring>

namespace loopgrad::simulator {
namespace {

constexpr int64_t burstBytes = 32, cubeSide = 16;

int64_t ceilDivide(int64_t x, int64_t y) { return (x + y - 1) / y; }

/// The region that comes `k`th after a command's rows and columns.
Region regionOf(const Command &command, int k) {
  bool isDma = command.instruction->opcode == Opcode::dma;
  auto space = Space(command.immediate(isDma ? k : 7 + k));
  auto type = Type(command.immediate(isDma ? 2 + k : 3 + k));
  return {space,      type,      command[2 + 3 * k], command[3 + 3 * k], command[4 + 3 * k],
          command[0], command[1]};
}

bool isOneRun(const Region &x) {
  return x.columnStride == 1 && (x.rows == 1 || x.rowStride == x.columns);
}

int64_t burstsOf(const Region &x) {
  int64_t size = itemsize(x.type);
  if (isOneRun(x))
    return ceilDivide(x.rows * x.columns * size, burstBytes);
  return x.rows * (x.columnStride == 1 ? ceilDivide(x.columns * size, burstBytes) : x.columns);
}

int64_t vectorCycles(const Command &command, const Rates &rates) {
  int64_t widest = 1;
  bool isFlat = true;
  for (int k = 0; k < 4; ++k)
    if (Region x = regionOf(command, k); x.space != noSpace) {
      widest = std::max(widest, itemsize(x.type));
      isFlat &= isOneRun(x) || (k && !x.rowStride && !x.columnStride);
    }
  int64_t lanes = rates.vectorBytes / widest, rows = command[0], columns = command[1];
  if (isFlat)
    return ceilDivide(rows * columns, lanes);
  // Folding a row ends in a tree over the lanes.
  bool foldsRows = command.immediate(2) && !regionOf(command, 0).columnStride;
  return rows * (ceilDivide(columns, lanes) + (foldsRows ? __builtin_ctzll(lanes) : 0));
}

/// A region's elements, once its access is known to be allowed.
struct Elements {
  Elements(const Region &region, bool writes, Pipe pipe, Memories &memories,
           const VectorClock &known)
      : region(region), size(itemsize(region.type)) {
    if (region.space == noSpace)
      return;
    first = memories.locate(region);
    memories.touch(region, writes, pipe, known);
  }

  char *at(int64_t row, int64_t column) const {
    return first + (row * region.rowStride + column * region.columnStride) * size;
  }
  Number get(int64_t row, int64_t column) const {
    return first ? load(at(row, column), region.type) : Number{region.address};
  }

  Region region;
  int64_t size;
  char *first = nullptr;
};

void copy(const Elements &from, const Elements &to) {
  const Region &x = from.region, &y = to.region;
  for (int64_t row = 0; row < x.rows; ++row) {
    if (x.type == y.type && x.columnStride == 1 && y.columnStride == 1) {
      std::memcpy(to.at(row, 0), from.at(row, 0), x.columns * from.size);
      continue;
    }
    for (int64_t column = 0; column < x.columns; ++column)
      if (x.type == y.type)
        std::memcpy(to.at(row, column), from.at(row, column), from.size);
      else
        store(to.at(row, column), y.type, from.get(row, column));
  }
}

std::vector<float> widened(const Elements &x) {
  std::vector<float> all(x.region.rows * x.region.columns);
  for (size_t k = 0; k < all.size(); ++k)
    all[k] = float(x.get(0, k).real);
  return all;
}

/// Each run of 16 terms is summed, and then added to the total.
void multiply(const Elements &left, const Elements &right, const Elements &sums, bool accumulates) {
  int64_t m = sums.region.rows, n = sums.region.columns, depth = left.region.columns;
  if (m % cubeSide || n % cubeSide || depth % cubeSide)
    throw Fault("a product's sizes are not multiples of 16");
  std::vector<float> a = widened(left), b = widened(right);
  auto *c = reinterpret_cast<float *>(sums.first);
  if (!accumulates)
    std::fill_n(c, m * n, 0.0f);
  for (int64_t start = 0; start < depth; start += cubeSide)
    for (int64_t i = 0; i < m; ++i)
      for (int64_t j = 0; j < n; j += cubeSide) {
        float part[cubeSide] = {};
        for (int64_t k = start; k < start + cubeSide; ++k)
#pragma GCC unroll 16
          for (int lane = 0; lane < cubeSide; ++lane)
            part[lane] += a[i * depth + k] * b[k * n + j + lane];
        for (int lane = 0; lane < cubeSide; ++lane)
          c[i * n + j + lane] += part[lane];
      }
}

/// Combines the elements from `first` up to `end` as a tree.
template <typename Get>
Number fold(const Function &function, const Get &get, int64_t first, int64_t end) {
  int64_t middle = (first + end) / 2;
  if (middle == first)
    return get(first);
  return function(fold(function, get, first, middle), fold(function, get, middle, end), {});
}

void compute(const Command &command, const Elements (&parts)[4], Memories &memories) {
  const auto &[target, x, y, z] = parts;
  const Region &shape = target.region;
  Function function{command.immediate(0), command.immediate(1), shape.type, x.region.type};
  auto update = [&](int64_t row, int64_t column, Number term) {
    store(target.at(row, column), shape.type, function(target.get(row, column), term, {}));
  };
  bool folds = command.immediate(2);
  if (folds && !shape.columnStride) {
    for (int64_t row = 0; row < shape.rows; ++row)
      update(row, 0,
             fold(function, [&](int64_t k) { return parts[1].get(row, k); }, 0, shape.columns));
    return;
  }
  if (folds && !shape.rowStride) {
    for (int64_t column = 0; column < shape.columns; ++column)
      update(0, column,
             fold(function, [&](int64_t k) { return parts[1].get(k, column); }, 0, shape.rows));
    return;
  }
  Opcode opcode = command.instruction->opcode;
  for (int64_t row = 0; row < shape.rows; ++row)
    for (int64_t column = 0; column < shape.columns; ++column) {
      Number value = x.get(row, column);
      if (opcode == Opcode::iota)
        value.integer += column;
      else if (opcode == Opcode::gather)
        value = load(memories.locate({global, shape.type, value.integer, 0, 0, 1, 1}), shape.type);
      else if (folds)
        value = function(target.get(row, column), value, {});
      else
        value = function(value, y.get(row, column), z.get(row, column));
      store(target.at(row, column), shape.type, value);
    }
}

} // namespace

Pipe pipeOf(const Instruction &instruction) {
  switch (instruction.opcode) {
  case Opcode::setFlag:
    return Pipe(instruction.immediates[0]);
  case Opcode::waitFlag:
    return Pipe(instruction.immediates[1]);
  case Opcode::dma: {
    auto from = Space(instruction.immediates[0]);
    return from == global ? mte2 : from == l1 ? mte1 : from == ub ? mte3 : fixPipe;
  }
  case Opcode::clear:
  case Opcode::gather:
    return mte2;
  case Opcode::cube:
    return cubePipe;
  case Opcode::vector:
  case Opcode::iota:
    return vectorPipe;
  default:
    return scalarPipe;
  }
}

Cost costOf(const Command &command, const Rates &rates, double bandwidth) {
  auto local = [&](int64_t bytes) {
    return Cost{double(ceilDivide(bytes, rates.localBandwidth)), double(rates.localLatency), 0};
  };
  auto bursts = [&](int64_t count) {
    return Cost{count * burstBytes / bandwidth, double(rates.globalLatency), count * burstBytes};
  };
  switch (command.instruction->opcode) {
  case Opcode::dma: {
    Region from = regionOf(command, 0), to = regionOf(command, 1);
    if (from.space == l1)
      return local(from.rows * from.columns * itemsize(from.type));
    return bursts(burstsOf(from.space == global ? from : to));
  }
  case Opcode::clear:
    return local(command[1]);
  case Opcode::gather:
    return bursts(command[0] * command[1]);
  case Opcode::cube: {
    int64_t blocks = (command[3] / cubeSide) * (command[4] / cubeSide) * (command[5] / cubeSide);
    return {double(blocks * (Type(command.immediate(0)) == Type::f32 ? rates.cubeF32Cycles : 1)), 0,
            0};
  }
  default:
    return {double(vectorCycles(command, rates)), 0, 0};
  }
}

void perform(const Command &command, Memories &memories, const VectorClock &known) {
  Pipe pipe = pipeOf(*command.instruction);
  auto open = [&](const Region &region, bool writes) {
    return Elements(region, writes, pipe, memories, known);
  };
  Opcode opcode = command.instruction->opcode;
  if (opcode == Opcode::clear) {
    std::memset(open({l1, Type::i1, command[0], 0, 1, 1, command[1]}, true).first, 0, command[1]);
  } else if (opcode == Opcode::cube) {
    auto type = Type(command.immediate(0));
    int64_t m = command[3], n = command[4], k = command[5];
    if (m > 0 && n > 0 && k > 0)
      multiply(open({l0a, type, command[0], k, 1, m, k}, false),
               open({l0b, type, command[1], n, 1, k, n}, false),
               open({l0c, Type::f32, command[2], n, 1, m, n}, true), command[6]);
  } else if (command[0] <= 0 || command[1] <= 0) {
    return;
  } else if (opcode == Opcode::dma) {
    copy(open(regionOf(command, 0), false), open(regionOf(command, 1), true));
  } else {
    compute(command,
            {open(regionOf(command, 0), true), open(regionOf(command, 1), false),
             open(regionOf(command, 2), false), open(regionOf(command, 3), false)},
            memories);
  }
}

} // namespace loopgrad::simulator
