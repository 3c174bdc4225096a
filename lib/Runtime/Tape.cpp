// A tape is a chain of chunks, so growing it never moves an entry.
#include "Runtime/Call.h"

#include <algorithm>
#include <new>
#include <utility>

namespace loopgrad {

struct alignas(64) TapeChunk {
  TapeChunk *previous, *next;
  char *end;
  char *filled; // Where the cursor stood when the tape moved on to the next chunk.

  char *begin() { return reinterpret_cast<char *>(this + 1); }
};

namespace {

constexpr int64_t firstChunk = 4 << 10, largestChunk = 16 << 20;

void enter(Tape *tape, TapeChunk *chunk, char *cursor) {
  *tape = {cursor, chunk->begin(), chunk->end, chunk};
}

} // namespace

void resetTape(Call *, Tape *tape) {
  TapeChunk *chunk = tape->chunk;
  if (!chunk)
    return;
  while (chunk->previous)
    chunk = chunk->previous;
  enter(tape, chunk, chunk->begin());
}

void advanceTape(Call *call, Tape *tape, int64_t bytes) {
  TapeChunk *current = tape->chunk, *next = current ? current->next : nullptr;
  if (!next || next->end - next->begin() < bytes) {
    int64_t size = current ? 2 * (current->end - reinterpret_cast<char *>(current)) : firstChunk;
    size = std::max<int64_t>(std::min(size, largestChunk), bytes + sizeof(TapeChunk));
    void *memory = call->allocate(size);
    TapeChunk *after = next ? next->next : nullptr;
    if (next)
      call->release(next);
    char *end = static_cast<char *>(memory) + Block::of(memory)->bytes;
    next = new (memory) TapeChunk{current, after, end, nullptr};
    if (after)
      after->previous = next;
  }
  if (current) {
    current->next = next;
    current->filled = tape->cursor;
  }
  enter(tape, next, next->begin());
}

void retreatTape(Call *call, Tape *tape) {
  while (tape->cursor == tape->begin) {
    TapeChunk *previous = tape->chunk ? tape->chunk->previous : nullptr;
    if (!previous)
      call->stop(Outcome::EmptyTape, 0);
    enter(tape, previous, previous->filled);
  }
}

void trimTape(Call *call, Tape *tape) {
  TapeChunk *unused = tape->chunk;
  if (!unused)
    return;
  if (tape->cursor == tape->begin && !unused->previous)
    *tape = {};
  else
    unused = std::exchange(unused->next, nullptr);
  while (unused)
    call->release(std::exchange(unused, unused->next));
}

} // namespace loopgrad
