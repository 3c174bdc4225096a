#include "Runtime/MemoryPool.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <new>
#include <pthread.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

namespace loopgrad::pool {
namespace {

constexpr size_t hugePage = 2 << 20;
constexpr size_t mappedFrom = 1 << 20;
// Large buffers start at different offsets in a page, or their elements would share cache sets.
constexpr size_t colours = 16, colourStep = 320;

size_t physicalBytes() { return size_t(sysconf(_SC_PHYS_PAGES)) * size_t(sysconf(_SC_PAGESIZE)); }

struct Kept {
  Kept() {
    pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                   [] { get().mutex.unlock(); });
  }

  static Kept &get() {
    static Kept *kept = new Kept; // Arrays can die after static destructors have run.
    return *kept;
  }

  std::mutex mutex;
  Block *lists[256] = {};
  size_t bytes = 0;
  const size_t limit = recycles ? machineBytes() / 8 : 0;
};

size_t mappedBytes(size_t bytes) { return bytes + 2 * hugePage; }

void destroy(Block *block) {
  if (block->bytes >= mappedFrom)
    munmap(block->mapping, mappedBytes(block->bytes));
  else
    std::free(block->mapping);
}

/// The number after `key` in a file (its first word, for no key), or `fallback`.
size_t readNumber(const std::string &path, const std::string &key, size_t fallback) {
  std::ifstream file(path);
  std::string word;
  while (!key.empty() && file >> word && word != key) {
  }
  size_t number;
  return file >> number ? number : fallback;
}

std::vector<std::string> &controlGroups() {
  static auto *folders = new std::vector<std::string>; // A daemon thread may outlive statics.
  return *folders;
}

/// What is left of a control group's limit, in either version of the interface. Cached files do
/// not count as used, since the kernel evicts them.
size_t roomIn(const std::string &group) {
  size_t limit = std::min(readNumber(group + "/memory.max", "", SIZE_MAX),
                          readNumber(group + "/memory.limit_in_bytes", "", SIZE_MAX));
  std::string statistics = group + "/memory.stat";
  size_t used = std::max(readNumber(statistics, "anon", 0), readNumber(statistics, "total_rss", 0));
  return limit - std::min(limit, used);
}

} // namespace

int roundUp(size_t &bytes) {
  // Four classes for each doubling, so at most a fifth of a block is wasted.
  size_t last = std::max<size_t>(bytes, 64) - 1;
  int shift = 61 - __builtin_clzll(last);
  bytes = ((last >> shift) + 1) << shift;
  return 4 * shift + int((last >> shift) & 3);
}

Block *reuse(int sizeClass) {
  Kept &kept = Kept::get();
  std::lock_guard lock(kept.mutex);
  Block *block = kept.lists[sizeClass];
  if (block) {
    kept.lists[sizeClass] = block->next;
    kept.bytes -= block->bytes;
  }
  return block;
}

Block *create(int sizeClass, size_t bytes) {
  // A pool that is full of other sizes would never keep the ones that are in use now.
  if (size_t limit = Kept::get().limit; bytes <= limit && keptBytes() + bytes > limit)
    trim();
  void *mapping = nullptr;
  uintptr_t start;
  if (bytes >= mappedFrom) {
    mapping = mmap(nullptr, mappedBytes(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                   -1, 0);
    if (mapping == MAP_FAILED)
      return nullptr;
    start = (reinterpret_cast<uintptr_t>(mapping) + hugePage - 1) & ~(hugePage - 1);
#ifdef MADV_HUGEPAGE
    madvise(reinterpret_cast<void *>(start), bytes, MADV_HUGEPAGE);
#endif
    static std::atomic<size_t> colour;
    start += colour++ % colours * colourStep;
  } else {
    if (posix_memalign(&mapping, alignof(Block), sizeof(Block) + bytes))
      return nullptr;
    start = reinterpret_cast<uintptr_t>(mapping);
  }
  return new (reinterpret_cast<void *>(start)) Block{nullptr, nullptr, mapping, bytes, sizeClass};
}

void giveBack(Block *block) {
  Kept &kept = Kept::get();
  {
    std::lock_guard lock(kept.mutex);
    if (kept.bytes + block->bytes <= kept.limit) {
      block->next = kept.lists[block->sizeClass];
      kept.lists[block->sizeClass] = block;
      kept.bytes += block->bytes;
      return;
    }
  }
  destroy(block);
}

void trim() {
  Kept &kept = Kept::get();
  std::lock_guard lock(kept.mutex);
  for (Block *&list : kept.lists)
    while (Block *block = list) {
      list = block->next;
      destroy(block);
    }
  kept.bytes = 0;
}

size_t keptBytes() {
  Kept &kept = Kept::get();
  std::lock_guard lock(kept.mutex);
  return kept.bytes;
}

size_t machineBytes() {
  static const size_t bytes = std::min(physicalBytes(), availableBytes());
  return bytes;
}

void setControlGroups(std::vector<std::string> folders) { controlGroups() = std::move(folders); }

size_t availableBytes() {
  size_t bytes = readNumber("/proc/meminfo", "MemAvailable:", physicalBytes() >> 10) << 10;
  for (const std::string &group : controlGroups())
    bytes = std::min(bytes, roomIn(group));
  return bytes;
}

} // namespace loopgrad::pool
