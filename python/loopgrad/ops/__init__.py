"""The array operations, each written once as linalg. Every importer calls these.

They take and give IR values: tensors, or scalars in place of arrays of rank 0. Operands of one
operation already share an element type. A static mistake raises CompileError; a dynamic one becomes
a run-time check.
"""
