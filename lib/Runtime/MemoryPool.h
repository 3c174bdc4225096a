// Memory for buffers and tapes. Freed blocks are kept for later calls, because fresh pages cost
// more than the arithmetic that fills them.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace loopgrad {

/// The header in front of every buffer. Its size keeps buffers aligned to a cache line.
struct alignas(64) Block {
  Block *previous, *next;
  void *mapping; // What the system gave.
  size_t bytes;  // The capacity, after this header.
  int sizeClass;

  void *data() { return this + 1; }
  static Block *of(void *data) { return static_cast<Block *>(data) - 1; }
};

namespace pool {

// AddressSanitizer sees a use after release only if the block really is freed.
#ifdef __SANITIZE_ADDRESS__
constexpr bool recycles = false;
#else
constexpr bool recycles = true;
#endif

/// Rounds `bytes` up to its size class, and returns the class's number.
int roundUp(size_t &bytes);

/// A block that was given back earlier, or null.
Block *reuse(int sizeClass);

/// A new block from the system, or null.
Block *create(int sizeClass, size_t bytes);

void giveBack(Block *block);

/// Returns every kept block to the system.
void trim();

size_t keptBytes();

/// The memory that was available at the first call.
size_t machineBytes();

/// Names the folders of the control groups that limit this process's memory, before any call.
void setControlGroups(std::vector<std::string> folders);

/// How much more memory the process can touch, by the machine's and its control groups' accounts.
size_t availableBytes();

} // namespace pool
} // namespace loopgrad
