"""The CPU back end: `sched` to `scf`, `vector` and the LLVM dialect, then to machine code."""
