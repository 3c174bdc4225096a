"""From `sched` to `scf`, `vector` and the LLVM dialect, and then to machine code."""
