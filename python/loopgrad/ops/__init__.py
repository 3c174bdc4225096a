"""The array operations, each written once as linalg. Every importer calls these.

They take and give IR values: tensors, or scalars in place of arrays of rank 0. Operands of one
operation already share an element type. IR integers are signless, so a function whose result
depends on the sign also takes the `DType`. An error that is known when compiling raises
CompileError; any other becomes a run-time check.
"""
