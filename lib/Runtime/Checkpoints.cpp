#include "Runtime/Checkpoints.h"

#include "Runtime/Call.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace loopgrad {

size_t Checkpoints::first(int64_t loop) const {
  size_t position = list.size() - 1;
  while (list[position].loop != loop || list[position].step >= 0)
    --position;
  return position;
}

char *Checkpoints::append(int64_t size, int64_t expected) {
  constexpr int64_t firstBuffer = 64 << 20;
  if (!buffer || top + size > capacity) {
    // Pages that are never touched cost nothing. The buffer grows by factors of four, so that the
    // old one and its copy together touch no more than `expected` bytes.
    int64_t needed = std::max(top + size, capacity + 1);
    capacity = expected >= needed ? expected : 2 * needed;
    while (capacity / 4 >= std::max(needed, firstBuffer))
      capacity /= 4;
    auto *larger = static_cast<char *>(call->allocate(capacity));
    if (buffer) {
      std::memcpy(larger, buffer, top);
      call->release(buffer);
      pool::trim();
    }
    buffer = larger;
  }
  top += size;
  touched = std::max(touched, top);
  return buffer + top - size;
}

void Checkpoints::drop() {
  top = list.back().offset;
  list.pop_back();
}

void Checkpoints::thin(int64_t loop, int64_t stride) {
  size_t start = first(loop) + 1, kept = start;
  int64_t end = list[start].offset;
  for (size_t position = start; position < list.size(); ++position) {
    Checkpoint each = list[position];
    int64_t size = (position + 1 < list.size() ? list[position + 1].offset : top) - each.offset;
    if (each.loop == loop && (position - start) % stride)
      continue;
    if (size && end != each.offset)
      std::memmove(buffer + end, buffer + each.offset, size);
    each.offset = end;
    end += size;
    list[kept++] = each;
  }
  list.resize(kept);
  top = end;
}

void Checkpoints::shrink(int64_t size) {
  constexpr uintptr_t hugePage = 2 << 20;
  if (!buffer)
    return;
  if (list.empty()) {
    call->release(buffer);
    buffer = nullptr;
    capacity = touched = 0;
    return;
  }
  auto base = reinterpret_cast<uintptr_t>(buffer);
  uintptr_t from = (base + std::max(size, top) + hugePage - 1) & ~(hugePage - 1);
  uintptr_t to = (base + touched) & ~(hugePage - 1);
  if (from < to) {
    madvise(reinterpret_cast<void *>(from), to - from, MADV_DONTNEED);
    touched = from - base;
  }
}

} // namespace loopgrad
