"""#sched.plan, as data. Sched.td says what the fields mean."""

from __future__ import annotations

import functools
import json
import re
from dataclasses import asdict, dataclass

from mlir import ir


@dataclass(frozen=True)
class Plan:
    order: tuple[int, ...]
    tiles: tuple[int, ...]
    unroll: tuple[int, ...]
    vector: int = 0
    lanes: int = 1
    parallel: tuple[int, ...] = ()
    stage: tuple[int, ...] = ()

    def to_attribute(self) -> ir.Attribute:
        fields = ", ".join(f"{name} = {json.dumps(value)}" for name, value in asdict(self).items())
        return ir.Attribute.parse(f"#sched.plan<{fields}>")


@functools.lru_cache(maxsize=1024)
def _from_text(text: str) -> Plan:
    fields = {k: json.loads(v) for k, v in re.findall(r"(\w+) = (\[[^]]*]|-?\d+)", text)}
    return Plan(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})  # type: ignore[arg-type]


def from_attribute(attribute: ir.Attribute) -> Plan:
    return _from_text(str(attribute))
