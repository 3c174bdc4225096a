#pragma once

#include "Runtime/Abi.h"

namespace loopgrad {

/// Runs iterations [0, count) of `task` on up to `threads` threads, the caller among them. While
/// another caller holds the pool, the iterations all run on this thread.
///
/// The lowest iteration that has not ended is always running, or about to. The caller calls `idle`
/// now and then while it waits for other threads.
void parallelFor(int threads, Task task, void *captures, int64_t count, void *scratch,
                 void (*idle)(void *captures) = nullptr);

/// Lets the idle workers sleep now, so that their cores are free for another library's threads.
void restWorkers();

/// This thread's staging memory, or null if there is no memory for it.
void *threadScratch();

} // namespace loopgrad
