"""From Python source to IR.

An interpreter walks a function's syntax tree. What is known when compiling stays an ordinary Python
value; the rest is traced. A loop or branch that depends on traced values becomes an scf op.
"""
