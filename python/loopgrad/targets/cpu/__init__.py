"""The CPU back end: `sched` to `scf`, `vector` and the LLVM dialect, and from there to machine code."""
