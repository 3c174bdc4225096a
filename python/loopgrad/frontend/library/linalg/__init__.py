"""Dense linear algebra on traced values, with derivatives in closed form.

Each function works on one matrix. It takes its values from LAPACK or from `loops`, which no
derivative enters, and its derivatives from the equation that those values solve (`implicit`).
`numpy` and `scipy` adapt the libraries' signatures, types and stacks of matrices.
"""
