// The instruction stream. python/loopgrad/targets/npu/lowering/assembly.py writes it.
//
// Artifacts store these numbers, so the enumerations, and the functions in Numbers.cpp, only grow
// at their ends.
#pragma once

#include "Simulator/Numbers.h"

namespace loopgrad::simulator {

enum Pipe { scalarPipe, mte1, mte2, mte3, cubePipe, vectorPipe, fixPipe, pipeCount };
constexpr const char *pipeNames[] = {"scalar", "mte1", "mte2", "mte3", "cube", "vector", "fix"};

enum Space { global, ub, l1, l0a, l0b, l0c, spaceCount, noSpace = spaceCount };
constexpr const char *spaceNames[] = {"global", "ub", "l1", "l0a", "l0b", "l0c"};

/// The comments list the operands. Those before a semicolon are immediate.
enum class Opcode : int64_t {
  compute, // function, predicate, result type, operand type, result register; x, y, z
  load,    // type, result register; address
  store,   // type; value, address
  jump,    // target; a condition under which it does not jump
  halt,
  barrier,
  setFlag,  // source pipe, destination pipe; id
  waitFlag, // the same
  dma,      // two spaces, two types; rows, columns, two regions
  clear,    // ; address, bytes
  cube,     // type; three addresses, m, n, k, accumulate
  vector,   // function, predicate, folds, four types, four spaces; rows, columns, four regions
  iota,     // the same
  gather,   // the same
  count
};
constexpr const char *opcodeNames[] = {"compute", "load",     "store",     "jump",  "halt",
                                       "barrier", "set_flag", "wait_flag", "dma",   "clear",
                                       "cube",    "vector",   "iota",      "gather"};

constexpr int immediateCount = 11, registerCount = 14;

/// A region takes three registers: an address in bytes, then a row and a column stride in elements.
/// A vector instruction's scalar input has no space, and its value stands in place of the address.
struct Instruction {
  Opcode opcode;
  int64_t immediates[immediateCount];
  int64_t registers[registerCount];
};

/// Register 0 holds the core's number, and 1 the number of cores. The arguments follow.
struct Program {
  std::vector<Instruction> instructions;
  std::vector<Number> registers;
};

} // namespace loopgrad::simulator
