"""What a family of chips implements. The rest of the compiler knows a chip only through this.

A `Target` is imported by every compile, also by one that the cache serves. So a family imports its
plans and its `Backend` inside the methods that need them.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

from loopgrad.choices.chip import Chip
from loopgrad.errors import Error

if TYPE_CHECKING:
    import numpy as np
    from mlir import ir
    from numpy.typing import NDArray

    from loopgrad.costmodel.model import Features
    from loopgrad.ir.passes import Pass
    from loopgrad.runtime.device.base import Device
    from loopgrad.runtime.executable import Exceptions, Executable, Function
    from loopgrad.schedule.batch import Integers
    from loopgrad.schedule.plan import Plan
    from loopgrad.schedule.shape import KernelShape


class Rates(NamedTuple):
    """The roofs of the roofline model: what all threads together reach in a second."""

    flops: float
    """In float32."""
    cache_bytes: float
    """From the second-level cache."""
    memory_bytes: float

    def least_seconds(self, machine: Machine, flops: float, itemsize: int, moved: int) -> float:
        fits = moved <= machine.cached_bytes
        bandwidth = self.cache_bytes if fits else self.memory_bytes
        return max(flops * itemsize / 4 / self.flops, moved / bandwidth)


class Machine(Protocol):
    """What decides how fast a plan runs. Its `str` is the tuning store's key, and restores it."""

    @property
    def family(self) -> str: ...

    @property
    def label(self) -> str:
        """Its name in tables and messages."""

    @property
    def cached_bytes(self) -> int:
        """The size of the second-level caches of all its threads."""

    def __hash__(self) -> int: ...

    def plan_problem(self, plan: Plan, shape: KernelShape) -> str | None:
        """Why a plan cannot be applied to a kernel. Any plan that can gives the right numbers."""

    def features(self, plans: Sequence[Plan], shape: KernelShape, rates: Rates) -> Features:
        """The numbers that a cost model sees, with a row for each of one or more plans."""


class Space(Protocol):
    """What a search sees. A point is a choice for each knob, and decodes to a row of integers."""

    sizes: tuple[int, ...]
    """How many choices each knob has."""

    def sample(self, rng: np.random.Generator, count: int) -> Integers: ...
    def scatter(self, rng: np.random.Generator, count: int) -> Integers:
        """Like `sample`, but it may save time by giving some points that the space leaves out."""

    def contains(self, points: Integers) -> NDArray[np.bool_]: ...
    def decode(self, points: Integers) -> Integers: ...
    def encode(self, rows: Integers) -> Integers: ...
    def features(self, rows: Integers) -> Features: ...


class PlanSpace(Space, Protocol):
    """The plans worth trying for a kernel. Each row stands for a plan."""

    def rows(self, plans: Sequence[Plan]) -> Integers: ...
    def plans(self, rows: Integers) -> list[Plan]: ...


KernelTimer = Callable[[str, int, int], "tuple[float, KernelShape]"]
"""Takes a module's text, a kernel's number in it and a number of rounds. Gives seconds per run."""


class ArtifactCode(NamedTuple):
    """Compiled code as a file of an artifact."""

    name: str
    content: bytes
    needs: dict[str, Any]
    """What the loading machine's CPU and system must be, if the code is native."""


@dataclass(frozen=True)
class Target(abc.ABC):
    """One kind of chip. A family is a subclass, whose fields are those of its description files.

    Make the subclass a frozen dataclass, and declare the fields with `targets.fields`.
    """

    family: str
    name: str

    descriptions: ClassVar[Path | None] = None
    """The folder of the family's own description files. Each file's stem is a target's name."""
    short_names: ClassVar[tuple[str, ...]] = ()
    """The further names that `from_short_name` knows, such as "cuda"."""
    has_device: ClassVar[bool] = False
    """Whether its code and arrays are on a device, and not in this process."""
    is_simulated: ClassVar[bool] = False
    """Whether its times are counted cycles, which never vary and say nothing of wall time."""

    # Descriptions.

    @classmethod
    def from_short_name(cls, name: str) -> Self:
        """The target for one of `short_names`. It may depend on what this machine has."""
        raise NotImplementedError

    def validate(self) -> None:  # noqa: B027
        """Check a description that was read from a file. Raises ValueError."""

    @property
    @abc.abstractmethod
    def cache_bytes(self) -> int:
        """The second-level cache of one thread. A taped segment of a loop is sized to fit it."""

    @property
    def simd_bytes(self) -> int:
        """The size of the vectors that a loop can carry in registers, or 0 if there are none."""
        return 0

    @property
    def has_f64_arrays(self) -> bool:
        return True

    def chip_for_choices(self) -> Chip:
        """What the model of choices knows of it."""
        return Chip(l2_bytes=self.cache_bytes, is_device=int(self.has_device))

    def summary(self) -> dict[str, Any]:
        """What `loopgrad doctor` and reports say of it."""
        return {"name": self.name}

    # Compiling.

    @classmethod
    @abc.abstractmethod
    def backend_type(cls) -> type[Backend[Any]]:
        """Importing its module must register all the family's passes."""

    def default_threads(self) -> int:
        """How many of this process's threads its code uses."""
        return 1

    @abc.abstractmethod
    def default_plan(self, shape: KernelShape, threads: int) -> Plan: ...

    def for_source(self, language: str) -> Self:
        """The target to compile for, so that `Backend.source` can write this language."""
        raise Error(f'only a GPU\'s kernels can be written as C, and "{self.name}" is not one')

    # Running.

    @abc.abstractmethod
    def runs_here(self) -> bool: ...

    def open_device(self) -> Device:
        """Raises Error, which says what to install, if there is none."""
        raise Error(f'this cannot be done for "{self.name}", which has no device')

    @abc.abstractmethod
    def memory_bytes(self) -> int:
        """The memory that its arrays can use on this machine."""

    @abc.abstractmethod
    def load(
        self, executable: Executable, threads: int, exceptions: Exceptions, memory_limit: int
    ) -> Function:
        """Load what `Backend.emit` made."""

    @abc.abstractmethod
    def artifact_code(self, code: bytes) -> ArtifactCode:
        """What `Backend.emit` made for an export, in the form that `loopgrad.runtime` loads."""

    # Tuning.

    @abc.abstractmethod
    def machine(self, threads: int) -> Machine: ...

    @classmethod
    @abc.abstractmethod
    def parse_machine(cls, key: str) -> Machine:
        """Raises ValueError if the key is malformed."""

    @abc.abstractmethod
    def plan_space(self, shape: KernelShape, threads: int, rates: Rates) -> PlanSpace: ...

    @abc.abstractmethod
    def rates(self, threads: int, time_kernel: KernelTimer) -> Rates:
        """Measure the roofs, or work them out."""

    @classmethod
    def model_file_features(cls) -> tuple[str, ...]:
        """The features that a cost model's file may read.

        With none, tuning starts from the stored trials on other machines of the family.
        """
        return ()


_T = TypeVar("_T", bound=Target)


@dataclass(frozen=True)
class Backend(abc.ABC, Generic[_T]):
    """What a family adds to one compile's pipeline. Passes are given as in a textual pipeline."""

    hardware: _T
    target_name: str
    """What passes are given as their option `target`."""
    threads: int
    is_profiled: bool = False
    is_exported: bool = False
    choices_option: str = ""
    """The option `choices`, for a pass that has choices to make."""

    adds_halves: ClassVar[bool] = False
    """Whether the chip adds and multiplies float16 itself, with NumPy's results."""
    has_lanes: ClassVar[bool] = False
    """Whether it runs an independent loop on threads and across SIMD lanes, whatever is inside."""

    def for_target(self, kind: type[Pass], **options: int) -> str:
        """A pass that has the option `target`, with that and these others."""
        others = "".join(f" {name}={value}" for name, value in options.items())
        return f'{kind.name}{{target="{self.target_name}"{others}}}'

    def checking(self) -> list[str]:
        """The passes that run on the input, before differentiation."""
        return []

    def preparing(self) -> list[str]:
        """The passes just before fusion."""
        return []

    @abc.abstractmethod
    def planning(self) -> list[str]:
        """The passes from fused kernels on tensors to kernels with plans."""

    def showing_plans(self) -> list[str]:
        """The passes from kernels with plans to the stage "scheduled"."""
        return []

    @abc.abstractmethod
    def lowering(self) -> list[str]:
        """The passes from kernels with plans to the stage "target"."""

    def text(self, lowered: ir.Operation) -> str:
        """How the stage "target" is shown."""
        return str(lowered)

    def source(self, lowered: ir.Operation, language: str) -> str:
        """The kernels at the stage "target", in a language that `Target.for_source` accepts."""
        raise NotImplementedError

    @abc.abstractmethod
    def emit(self, module: ir.Operation, symbol: str) -> tuple[bytes, list[ir.Attribute]]:
        """Lower a module whose kernels have plans. Gives its code, and its checks as locations."""
