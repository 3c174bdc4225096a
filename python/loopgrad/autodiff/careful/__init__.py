"""Derivatives that stay finite where an infinity or a NaN does not reach the result.

The chain rule gives NaN for 0 * inf even where the zero is certain, as for a discarded value.
Telling certain zeros from the others is slow, so a program is first compiled with plain rules and
a check (`detection`). If that finds a NaN, it is compiled with careful rules and run again.

`runtime_activity` finds the values that do not depend on the inputs, in either mode.
`strong_zeros` finds those that the outputs do not depend on, in reverse mode.
"""
