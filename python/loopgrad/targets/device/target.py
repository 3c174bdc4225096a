"""The base of the families whose code runs on a device, and is driven by a host program."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote

from loopgrad.errors import Error
from loopgrad.runtime.device import open_for
from loopgrad.runtime.device.program import FILE_NAME
from loopgrad.targets import fields, registry
from loopgrad.targets.interface import ArtifactCode, PlanSpace, Rates, Target

if TYPE_CHECKING:
    from loopgrad.costmodel.model import Features
    from loopgrad.runtime.device.base import Device
    from loopgrad.runtime.executable import Exceptions, Executable, Function
    from loopgrad.schedule.knobs import Knobs
    from loopgrad.schedule.plan import Plan
    from loopgrad.schedule.shape import KernelShape


@dataclass(frozen=True)
class Accelerator(Target):
    """The tuning store's key lists a subclass's fields in order.

    So a new field comes last, and has a default.
    """

    has_device = True

    # What a family supplies, besides `backend_type`, `default_plan` and `rates`.

    @property
    @abc.abstractmethod
    def tiles_to_fill(self) -> int:
        """How many tiles a kernel needs to keep the whole chip busy."""

    def needs_own_task(self, plan: Plan) -> bool:
        """Whether a kernel with this plan cannot share a task with others, however small it is."""
        return False

    @abc.abstractmethod
    def plan_problem(self, plan: Plan, shape: KernelShape) -> str | None:
        """Why a well-formed plan cannot be applied to a kernel."""

    @abc.abstractmethod
    def knobs(self, shape: KernelShape) -> Knobs:
        """The plans that are worth trying."""

    @abc.abstractmethod
    def plan_features(self, plan: Plan, shape: KernelShape) -> dict[str, float]:
        """Positive numbers, whose logarithms a cost model sees."""

    # What follows from that.

    @property
    def cache_bytes(self) -> int:
        """Descriptions give no cache. This much tape is worth a trip to the host."""
        return 4 << 20

    def open_device(self) -> Device:
        return open_for(dataclasses.asdict(self))

    def runs_here(self) -> bool:
        with contextlib.suppress(Error):
            return bool(self.open_device())
        return False

    def memory_bytes(self) -> int:
        return self.open_device().memory_bytes

    def load(
        self, executable: Executable, threads: int, exceptions: Exceptions, memory_limit: int
    ) -> Function:
        return executable.on_device(exceptions, memory_limit)

    def artifact_code(self, code: bytes) -> ArtifactCode:
        return ArtifactCode(FILE_NAME, code, {})

    def machine(self, threads: int) -> DeviceMachine:
        return DeviceMachine(self)

    @classmethod
    def parse_machine(cls, key: str) -> DeviceMachine:
        declared, parts = dataclasses.fields(cls), [*map(unquote, key.split("/"))]
        if len(parts) > len(declared):
            raise ValueError(f"{key!r} does not name a machine")
        entries = {
            field.name: text if fields.kind_of(field) is str else json.loads(text)
            for field, text in zip(declared, parts, strict=False)
        }
        return DeviceMachine(fields.build(cls, entries))

    def plan_space(self, shape: KernelShape, threads: int, rates: Rates) -> PlanSpace:
        from loopgrad.targets.device.space import DeviceSpace

        return DeviceSpace(shape, self)


class DeviceMachine(NamedTuple):
    """Its key is the description's values, in order."""

    hardware: Accelerator

    def __str__(self) -> str:
        values = dataclasses.astuple(self.hardware)
        return "/".join(quote(x if isinstance(x, str) else json.dumps(x), safe="") for x in values)

    @property
    def family(self) -> str:
        return self.hardware.family

    @property
    def label(self) -> str:
        name = self.hardware.name
        return f"{name}, simulated" if self.hardware.is_simulated else name

    @property
    def cached_bytes(self) -> int:
        return self.hardware.cache_bytes

    def plan_problem(self, plan: Plan, shape: KernelShape) -> str | None:
        from loopgrad.schedule.legality import malformation

        return malformation(plan, shape) or self.hardware.plan_problem(plan, shape)

    def features(self, plans: Sequence[Plan], shape: KernelShape, rates: Rates) -> Features:
        from loopgrad.targets.device.space import plan_features

        return plan_features(plans, shape, self.hardware)


def accelerator_named(target: str) -> Accelerator:
    """For a pass that serves every accelerator."""
    found = registry.resolve(target)
    if not isinstance(found, Accelerator):
        raise Error(f'this cannot be done for "{target}", which is not an accelerator')
    return found
