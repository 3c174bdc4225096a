"""Raising nests of element loops to generics.

`evaluation` runs a nest once, on symbols. A scalar becomes a *term*, a formula in the loops'
indices, and a tensor becomes a chain of writes (`symbolic`). At the end of each loop, what it
carries gets a closed form. Distribution, privatization and if-conversion all follow from that: a
formula does not remember which statement it came from.
`planning` then chooses the terms to store, and `emission` builds a generic for each.
"""
