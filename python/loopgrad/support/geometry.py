"""How a window slides over an array, in a convolution or a pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

Margins = Sequence[tuple[Any, Any]]


class Geometry(NamedTuple):
    window: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    margins: Margins

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * gap + 1 for n, gap in zip(self.window, self.dilations, strict=True)]

    def overhang(self, sizes: Sequence[int]) -> list[int]:
        """How far the last window reaches past the margin, if a partial one counts."""
        found = []
        for size, span, stride, (before, after) in zip(
            sizes, self.spans, self.strides, self.margins, strict=True
        ):
            last = -(-(size + before + after - span) // stride) * stride
            last -= stride if last >= size + before else 0
            found.append(max(0, last + span - size - before - after))
        return found

    def rounded_up(self, sizes: Sequence[int]) -> Geometry:
        pairs = zip(self.margins, self.overhang(sizes), strict=True)
        return self._replace(margins=[(before, after + more) for (before, after), more in pairs])
