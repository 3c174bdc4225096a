"""All that decides a program's code, besides the program."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field
from typing import Any

from loopgrad.errors import Error
from loopgrad.store import plans
from loopgrad.store.plans import Plans
from loopgrad.targets import registry
from loopgrad.targets.interface import Backend, Machine, Target


@dataclass(frozen=True)
class CompileOptions:
    name: str
    """The target's, as `registry.resolve` takes it."""
    hardware: Target
    threads: int
    memory: int = 0
    """The budget of the gradients that have none, or 0 if they store all that they need."""
    is_profiled: bool = False
    is_exported: bool = False
    """Whether the code is for an artifact."""
    plans: Plans = field(default_factory=Plans)
    forced: str = field(default_factory=lambda: os.environ.get("LOOPGRAD_CHOICES", ""))
    """Choices that hold whatever the store and the model say, as `choices.settings` reads them."""

    @staticmethod
    def named(name: str) -> CompileOptions:
        hardware = registry.resolve(name)
        return CompileOptions.of(hardware, hardware.default_threads(), name)

    @staticmethod
    def of(hardware: Target, threads: int, name: str | None = None) -> CompileOptions:
        stored = plans.stored(hardware.machine(threads))
        return CompileOptions(name or registry.name_for(hardware), hardware, threads, plans=stored)

    @property
    def machine(self) -> Machine:
        return self.hardware.machine(self.threads)

    @property
    def backend(self) -> Backend[Any]:
        kind = self.hardware.backend_type()
        settings = self.is_profiled, self.is_exported, self.choices_option
        return kind(self.hardware, self.name, self.threads, *settings)

    @property
    def cache_key(self) -> tuple[object, ...]:
        """What a cached program depends on, besides its text, its plans and loopgrad's version."""
        provider = registry.provider(self.hardware)
        choosing = self.hardware.chip_for_choices(), self.forced
        return self.hardware, provider, self.threads, self.memory, self.is_profiled, choosing

    @functools.cached_property
    def choices_option(self) -> str:
        """The option `choices`, for a pass that has choices to make."""
        from loopgrad.choices.settings import Settings

        try:
            given = Settings.parse(self.forced)
        except ValueError as error:
            raise Error(f"LOOPGRAD_CHOICES: {error}") from None
        stored = {**self.plans.choices, **given.stored}
        settings = Settings(self.hardware.chip_for_choices(), given.forced, stored)
        return f'choices="{settings}"'

    @property
    def target_option(self) -> str:
        """The target, as an option of a pass."""
        return f'target="{self.name}"'
