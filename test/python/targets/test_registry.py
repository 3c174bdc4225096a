"""Only the registry knows the families, it loads them lazily, and other packages can add one."""

import ast
import shutil
from pathlib import Path

import pytest

import loopgrad as lg
from helpers.processes import run, script
from loopgrad.targets import registry

PACKAGE = Path(lg.__file__).parent
PLUG_IN = Path(__file__).with_name("plug_in")
FAMILIES = {each.__module__.split(".")[2]: each for each in registry.families()}
CLASSES = {"CpuMachine", *(x.__name__ for x in FAMILIES.values())}
NAMES = {*FAMILIES, *registry.short_names(), *registry.files()}
# PyTorch's devices and the modules that a port looks for are also called "cpu" and "cuda".
OF_TARGETS = ("target", "hardware", "family", "api", "kind", "machine", "description")


def family_tests(source):
    """The lines that test for a family's class, or compare a target with a name."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kinds]) | ast.MatchClass(
                kinds
            ):
                if CLASSES & {getattr(x, "id", getattr(x, "attr", "")) for x in ast.walk(kinds)}:
                    yield node.lineno
            case ast.Compare() | ast.Match():
                if NAMES & {x.value for x in ast.walk(node) if isinstance(x, ast.Constant)}:
                    subject = ast.unparse(getattr(node, "subject", node))
                    if any(word in subject for word in OF_TARGETS):
                        yield node.lineno
            case ast.Subscript(slice=ast.Attribute(owner, "family" | "api")):
                if any(word in ast.unparse(owner) for word in OF_TARGETS):
                    yield node.lineno


@pytest.mark.parametrize(
    "line",
    [
        "isinstance(x, Npu)",
        "isinstance(x, target.Gpu | int)",
        "hardware.family != 'cpu'",
        "found['api'] in ('cuda', 'opencl')",
        "target == 'npu-910b'",
        "TABLE[hardware.family]",
        "match x:\n case Cpu(): pass",
        "match target:\n case 'cuda': pass",
    ],
)
def test_the_scan_sees_a_test_of_a_family(line):
    assert list(family_tests(line))


def test_no_test_of_a_family_is_outside_its_folder_and_the_registry():
    allowed = [PACKAGE / "targets" / name for name in (*FAMILIES, "registry.py")]
    files = [x for x in PACKAGE.rglob("*.py") if not any(map(x.is_relative_to, allowed))]
    assert len(files) > 300
    found = [f"{x}:{line}" for x in files for line in family_tests(x.read_text(encoding="utf-8"))]
    assert not found


def test_a_cpu_compile_imports_no_other_family_and_a_cache_hit_no_back_end(tmp_path):
    code = """
        def square(x):
            return x * x

        assert not any(name.startswith("loopgrad.targets") for name in sys.modules)
        assert lg.jit(square)(3.0) == 9
        print(*(name for name in sys.modules if name.startswith("loopgrad.targets.")))
    """
    command, cache = script(tmp_path, code), str(tmp_path / "cache")
    compiled, cached = (run(command, LOOPGRAD_CACHE_DIR=cache) for _ in range(2))
    assert "loopgrad.targets.cpu.backend" in compiled
    assert not {name.split(".")[2] for name in compiled} & {"gpu", "npu", "device"}
    assert not [name for name in cached if name.endswith(("backend", "lowering", "plans"))]


@pytest.fixture
def installed(tmp_path):
    """The environment of a process in which the plug-in's package is installed."""
    shutil.copytree(PLUG_IN, tmp_path / "site")
    return {"PYTHONPATH": str(tmp_path / "site"), "LOOPGRAD_CACHE_DIR": str(tmp_path / "cache")}


@pytest.mark.slow
def test_a_family_from_an_entry_point_compiles_runs_tunes_and_exports(installed, tmp_path):
    code = f"""
        from loopgrad.store import queries

        def loss(x):
            return np.sum(x * x * x)

        x = np.linspace(-1, 1, 100_000, dtype=np.float32)
        slope = lg.grad(loss, target="dsp-1")
        np.testing.assert_allclose(slope(x), 3 * x * x, atol=1e-6)
        assert 'dsp.board = "rev/b"' in slope.lower(x).text("scheduled")
        assert "stage = []" in lg.kernels(slope, x)[0].plan
        assert "stage = []" not in lg.kernels(slope, x, target="npu-310b")[0].plan
        tuned = lg.tune(slope, x, trials=2, search="random", progress=False, table=False)
        (stored,) = queries.trials_in(queries.dump())
        slope.export({str(tmp_path / "slope.lgx")!r}, x)
        print(slope.profile(x).device.name, tuned.failed, stored.machine.hardware.board)
    """
    assert run(script(tmp_path, code), **installed) == ["dsp-on-rev/b", "0", "rev/b"]
    code = f"""
        import loopgrad.runtime

        slope = loopgrad.runtime.load({str(tmp_path / "slope.lgx")!r})
        print(slope(np.full(100_000, 2, np.float32))[0], "mlir" in sys.modules)
    """
    assert run(script(tmp_path, code), **installed) == ["12.0", "False"]
    with pytest.raises(lg.Error, match='there is no driver for "dsp"'):
        lg.runtime.load(tmp_path / "slope.lgx")


def test_a_plug_in_s_version_is_in_the_cache_key_and_its_passes_are_listed(installed, tmp_path):
    code = """
        from loopgrad.cli.passes import descriptions
        from loopgrad.driver.options import CompileOptions

        print("dsp-chip 1.0" in CompileOptions.named("dsp-1").cache_key)
        print(*(each.name for each in descriptions() if "dsp" in each.name))
    """
    assert run(script(tmp_path, code), **installed) == ["True", "dsp-name-board"]


@pytest.mark.parametrize(
    ("path", "message"),
    [("absent:Dsp", "cannot load the family"), ("os:getcwd", "not a subclass of Target")],
)
def test_a_broken_plug_in_is_named_and_spares_the_other_families(
    installed, tmp_path, path, message
):
    listing = tmp_path / "site" / "dsp_chip-1.0.dist-info" / "entry_points.txt"
    listing.write_text(f"[loopgrad.targets]\ndsp = {path}\n")
    code = """
        from loopgrad.targets import registry

        assert registry.resolve("npu").name == "npu-910b"
        try:
            registry.resolve("dsp-1")
        except lg.Error as error:
            print(error)
    """
    printed = " ".join(run(script(tmp_path, code), **installed))
    assert message in printed and path in printed
