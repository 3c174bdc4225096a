#include "Runtime/Journal.h"

#include "Runtime/Call.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace loopgrad {
namespace {

constexpr size_t chunkBytes = 16 << 10;
constexpr size_t loggedFraction = 8;

/// Calls `work` with a value of an unsigned type of this size.
template <typename Work>
void withElement(int64_t itemsize, Work work) {
  itemsize == 8   ? work(uint64_t{})
  : itemsize == 4 ? work(uint32_t{})
  : itemsize == 2 ? work(uint16_t{})
                  : work(uint8_t{});
}

/// Strides are in bytes. An argument may start at any address, hence memcpy.
void copyElements(char *to, int64_t toStride, const char *from, int64_t fromStride, int64_t count,
                  int64_t itemsize) {
  if (count > 1 && toStride == itemsize && fromStride == itemsize)
    return void(std::memcpy(to, from, count * itemsize));
  withElement(itemsize, [&](auto element) {
    for (int64_t k = 0; k < count; ++k)
      std::memcpy(to + k * toStride, from + k * fromStride, sizeof element);
  });
}

/// How many of an axis's positions come before the first that is outside [low, high).
int64_t countWithin(const WindowAxis &axis, int64_t low, int64_t high) {
  if (axis.count <= 0 || axis.start < low || axis.start >= high)
    return 0;
  if (axis.count == 1 || !axis.step)
    return 1;
  int64_t further = ((axis.step > 0 ? high - 1 : low) - axis.start) / axis.step;
  return std::min(axis.count, further + 1);
}

const WindowAxis *axesOf(const Window &window) {
  return reinterpret_cast<const WindowAxis *>(&window + 1);
}

} // namespace

/// Evenly spaced elements: where they are in memory, and their numbers in row-major order.
struct Journal::Run {
  char *address;
  int64_t number, count, byteStep, numberStep;
};

struct Journal::Record {
  Record *older;
  char *address;
  int64_t count, byteStep, itemsize;

  char *content() { return reinterpret_cast<char *>(this + 1); }
};

struct Journal::Array {
  Array *next;
  const Window *shape; // A copy of the first window, for its extents and strides.
  int64_t size;
  size_t logged = 0;
  char *shadow = nullptr, *isSaved = nullptr;

  void keepInShadow(const Run &run) {
    int64_t itemsize = shape->itemsize;
    for (int64_t k = 0, length; k < run.count; k += length) {
      int64_t number = run.number + k * run.numberStep;
      char *flag = isSaved + number;
      length = 1;
      if (run.numberStep == 1 && run.count > 1) { // Take all the neighbours that are alike.
        auto *other = static_cast<char *>(std::memchr(flag, !*flag, run.count - k));
        length = other ? other - flag : run.count - k;
      }
      if (*flag)
        continue;
      copyElements(shadow + number * itemsize, itemsize, run.address + k * run.byteStep,
                   run.byteStep, length, itemsize);
      length == 1 ? void(*flag = 1) : void(std::memset(flag, 1, length));
    }
  }

  void restoreFromShadow() const {
    int64_t itemsize = shape->itemsize;
    for (int64_t number = 0; shadow && number < size; ++number) {
      if (!isSaved[number])
        continue;
      int64_t offset = 0, rest = number;
      for (const WindowAxis *axis = axesOf(*shape) + shape->rank; axis-- != axesOf(*shape);) {
        offset += rest % axis->extent * axis->stride;
        rest /= axis->extent;
      }
      copyElements(shape->data + offset * itemsize, 0, shadow + number * itemsize, 0, 1, itemsize);
    }
  }
};

void *Journal::allocate(size_t bytes) {
  if (void *buffer = call->tryAllocate(bytes))
    return buffer;
  throw Full{call->heldInAll() + bytes};
}

void *Journal::reserve(size_t bytes) {
  bytes = (bytes + 7) / 8 * 8;
  if (bytes > chunkBytes / 4)
    return allocate(bytes);
  if (bytes > spareBytes) {
    spare = static_cast<char *>(allocate(chunkBytes));
    spareBytes = chunkBytes;
  }
  spareBytes -= bytes;
  return spare + spareBytes;
}

Journal::Array &Journal::arrayOf(const Window &window) {
  for (Array *array = arrays; array; array = array->next)
    if (array->shape->data == window.data)
      return *array;
  size_t bytes = sizeof window + window.rank * sizeof(WindowAxis);
  auto *shape = static_cast<const Window *>(std::memcpy(reserve(bytes), &window, bytes));
  int64_t size = 1;
  for (int64_t k = 0; k < window.rank; ++k)
    size *= axesOf(window)[k].extent;
  return *(arrays = new (reserve(sizeof(Array))) Array{arrays, shape, size});
}

void Journal::log(Array &array, const Run &run) {
  int64_t itemsize = array.shape->itemsize;
  size_t bytes = sizeof(Record) + run.count * itemsize;
  array.logged += bytes;
  newest = new (reserve(bytes)) Record{newest, run.address, run.count, run.byteStep, itemsize};
  copyElements(newest->content(), itemsize, run.address, run.byteStep, run.count, itemsize);
}

/// `run` holds the positions along the axes before `axis`. If it has several and so does this axis,
/// it is taken apart, so each run ends up along the last axis that has several.
void Journal::saveAxes(Array &array, const WindowAxis *axis, const WindowAxis *end, Run run) {
  int64_t itemsize = array.shape->itemsize;
  if (axis == end) {
    size_t limit = array.size * itemsize / loggedFraction;
    if (!array.shadow && array.logged + run.count * itemsize > limit) {
      array.shadow = static_cast<char *>(reserve(array.size * (itemsize + 1)));
      array.isSaved = array.shadow + array.size * itemsize;
      std::memset(array.isSaved, 0, array.size);
    }
    return array.shadow ? array.keepInShadow(run) : log(array, run);
  }
  int64_t extent = axis->extent, bytes = axis->stride * itemsize;
  WindowAxis rest = *axis;
  rest.count = countWithin(rest, -extent, extent);
  while (rest.count) { // The negative positions are one run, and the others another.
    int64_t low = rest.start < 0 ? -extent : 0, count = countWithin(rest, low, low + extent);
    int64_t first = rest.start - low;
    Run inner{run.address + first * bytes, run.number * extent + first, run.count, run.byteStep,
              run.numberStep * extent};
    if (count == 1)
      saveAxes(array, axis + 1, end, inner);
    for (int64_t k = 0; count > 1 && k < run.count; ++k)
      saveAxes(array, axis + 1, end,
               {inner.address + k * inner.byteStep, inner.number + k * inner.numberStep, count,
                rest.step * bytes, rest.step});
    if (rest.count -= count)
      rest.start += count * rest.step;
  }
}

char *Journal::save(const Window &window, bool isShared) {
  std::unique_lock lock(call->sharing, std::defer_lock);
  if (isShared)
    lock.lock();
  Array &array = arrayOf(window);
  if (isShared && array.shadow) // Each element has its own place there.
    lock.unlock();
  saveAxes(array, axesOf(window), axesOf(window) + window.rank, {window.data, 0, 1, 0, 0});
  return array.shadow;
}

void Journal::rollBack() {
  // The oldest content must be written last, and the log is older than any shadow.
  for (Array *array = arrays; array; array = array->next)
    array->restoreFromShadow();
  for (Record *record = newest; record; record = record->older)
    copyElements(record->address, record->byteStep, record->content(), record->itemsize,
                 record->count, record->itemsize);
}

void mergeChanges(void *target, const void *before, const void *after, size_t count, int itemsize) {
  withElement(itemsize, [&](auto element) {
    constexpr size_t size = sizeof element, block = 64;
    for (size_t first = 0; first < count; first += block) {
      size_t length = std::min(block, count - first), changed = 0;
      auto *to = static_cast<char *>(target) + first * size;
      auto *was = static_cast<const char *>(before) + first * size;
      auto *is = static_cast<const char *>(after) + first * size;
      if (!std::memcmp(was, is, length * size))
        continue;
      // Listing the changes needs no branch, which a random mask would mispredict.
      uint8_t places[block];
      for (size_t k = 0; k < length; ++k) {
        places[changed] = k;
        changed += std::memcmp(was + k * size, is + k * size, size) != 0;
      }
      for (size_t k = 0; k < changed; ++k)
        std::memcpy(to + places[k] * size, is + places[k] * size, size);
    }
  });
}

} // namespace loopgrad
