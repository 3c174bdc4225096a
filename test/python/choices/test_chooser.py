"""Which candidate a pass is given."""

import pytest
from mlir import ir

from loopgrad.choices import model, record, settings
from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chip import Chip
from loopgrad.choices.chooser import Chooser, watching
from loopgrad.choices.settings import Settings
from loopgrad.driver.options import CompileOptions
from loopgrad.errors import Error
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import InvalidIR


def sweeps(size):
    """A hundred passes over an array, whole or in tiles. A tile repeats some work at its edges."""

    def work(tile, extra):
        traffic = [Traffic(100 * size * extra, tile, is_private=tile < size)]
        return [Work(flops=50 * size * extra, traffic=traffic)]

    tiled = [Candidate((n,), f"tiles of {n}", work(n, 1 + 2**14 / n)) for n in (2**14, 2**18)]
    return [Candidate((), "as written", work(size, 1)), *tiled]


def taken(option, size, structure="place", sizes=None):
    with compiling():
        module = ir.Module.create()
        chooser, place = Chooser(module.operation, option), ir.Location.unknown()
        chosen = chooser.choose("tiles", structure, sizes or (size,), place, sweeps(size))
        assert len(record.entries(module.operation)) == 1
        return chosen.knobs


def test_the_model_transforms_only_what_leaves_the_cache():
    assert taken("", 2**30) == (2**18,)
    assert taken("", 2**19) == ()


@pytest.mark.parametrize(
    ("held", "slower", "is_taken"),
    [(2**20, 0.95, False), (2**26, 0.95, True), (2**26, 1.05, False), (2**29, 1.05, True)],
)
def test_saving_much_memory_needs_less_gain(held, slower, is_taken):
    offered = [Candidate((), "", [], held), Candidate((1,), "", [], held / 10)]
    assert model.favourite(offered, [1, slower], Chip()) == is_taken


def test_forcing():
    assert taken("all: none", 2**30) == ()
    assert taken("all: none; tiles: 16384", 2**30) == (2**14,)
    assert taken("all: best", 2**19) != ()
    with pytest.raises(InvalidIR, match="no candidate 7"):
        taken("tiles: 7", 2**19)


def test_stored_knobs_serve_nearby_and_run_time_sizes():
    stored = f"{settings.key_of('tiles', 'place', (2**30,))}: 16384"
    assert taken(stored, 2**30) == taken(stored, 3 * 2**29) == (2**14,)
    assert [taken(f"others: none; {stored}", 2**n) for n in (30, 33)] == [(2**14,), ()]
    assert taken(stored, 2**30, sizes=(None,)) == (2**14,)
    assert taken(stored, 2**33) == taken(stored, 2**30, "another place") == (2**18,)
    assert taken(stored.replace("16384", "7"), 2**30) == (2**18,)


def test_choices_can_be_watched():
    with watching() as made:
        taken("", 2**30)
    ((key, choice),) = made.items()
    assert settings.KEY.fullmatch(key) and len(choice.candidates) == 3


@pytest.mark.parametrize("target", ["cpu", "neon", "sm_90", "opencl-generic", "npu-310b"])
def test_each_family_describes_its_chip(target):
    options = CompileOptions.named(target)
    found = Settings.parse(options.choices_option.split('"')[1])
    assert found.chip == options.hardware.chip_for_choices()


@pytest.mark.parametrize("text", ["off", "all: 1 2", 'x"}: none', "chip: 0,1"])
def test_bad_settings_are_refused(text, monkeypatch):
    monkeypatch.setenv("LOOPGRAD_CHOICES", text)
    with pytest.raises(Error, match="LOOPGRAD_CHOICES"):
        _ = CompileOptions.named("cpu").choices_option
