"""How loopgrad-opt ends on bad input. Its flags and passes are tested in test/lit."""

import os
import signal
import subprocess
import sysconfig

import pytest

from loopgrad.runtime import _native

OPT = os.path.join(sysconfig.get_path("scripts"), "loopgrad-opt")
GOOD = b"""func.func @f(%x: tensor<4xf64>) -> tensor<4xf64> {
  %0 = math.exp %x : tensor<4xf64>
  return %0 : tensor<4xf64>
}
"""
GENERIC = b"""func.func @f(%%x: memref<4xf64>) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = [%s]}
      outs(%%x : memref<4xf64>) {
  ^bb0(%%old: f64):
    linalg.yield %%old : f64
  }
  return
}
"""


def opt(*arguments, text=GOOD):
    done = subprocess.run([OPT, *map(str, arguments)], input=text, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace")


def nested_branches(depth):
    inner = 'cf.assert %c, "x"'
    return f"func.func @f(%c: i1) {{ {'scf.if %c {' * depth}{inner}{'}' * depth} return }}".encode()


BAD = {
    "truncated": ([], GOOD[:-20], "<stdin>:3:"),
    "binary": ([], bytes(range(1, 256)), "<stdin>:1:1: error"),
    "bytecode": ([], b"ML\xefR\x01\x02", "error"),
    "deep": ([], nested_branches(100_000), "<stdin>:1: error: brackets or operators nest"),
    "long sum": ([], b"#m = affine_map<(i) -> (i" + b" + i" * 100_000 + b")>", "nest more than"),
    **{
        f"iterator {kind}": ([], GENERIC % kind.encode(), "<stdin>:2: error: each iterator type")
        for kind in ("@f", "1", '["parallel"]', "#linalg.iterator_type<parallel>")
    },
    "unknown flag": (["--no-such-pass"], GOOD, "Unknown command line argument"),
    "unknown option": (["--differentiate=fn=f"], GOOD, "no such option fn"),
    "bad option": (["--simplify=speculate=yes"], GOOD, "must be an integer"),
    "bad target": (["--choose-plans=target=nowhere"], GOOD, "unknown target"),
    "bad pipeline": (["--pass-pipeline=builtin.module(fuse"], GOOD, "error"),
    "missing plug-in": (["--load-pass-plugin=absent.so"], GOOD, "pass plug-in 'absent.so'"),
    "not a plug-in": (["-load-dialect-plugin", _native.__file__], GOOD, "mlirGetDialectPluginInfo"),
    "Python as a plug-in": (["--load-pass-plugin=mine.py"], GOOD, "use --load-passes=mine.py"),
    "missing passes": (["--load-passes", "absent.py"], GOOD, "cannot load passes from 'absent.py'"),
    "no source of passes": (["--load-passes"], GOOD, "--load-passes needs a .py file"),
    "bad recursion limit": (["--normalize=recursion_limit=0"], GOOD, "must be positive"),
    "missing file": (["missing.mlir"], b"", "missing.mlir: No such file"),
    "folder as output": (["-o", "."], GOOD, "Is a directory"),
    "buffers before fusion": (["--plan-buffers"], GOOD, "error"),
    "lowering first": (["--lower-to-cpu"], GOOD, "run --plan-buffers first"),
    "derivative last": (["--fuse", "--plan-buffers", "--differentiate"], GOOD, "not supported"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_gives_a_diagnostic_and_status_1(name):
    arguments, text, message = BAD[name]
    status, output, errors = opt(*arguments, text=text)
    assert (status, output) == (1, "")
    assert message in errors
    assert "Traceback" not in errors
    assert "crashed" not in errors


@pytest.mark.slow
def test_bytecode_that_is_cut_short():
    whole = subprocess.check_output([OPT, "--emit-bytecode"], input=GOOD)
    status, output, errors = opt(text=whole[:-9])
    assert (status, output) == (1, "") and "<stdin>" in errors and "crashed" not in errors


def test_a_loaded_pass_with_the_name_of_a_flag(tmp_path):
    code = "from loopgrad import passes\nclass Mine(passes.Pass):\n  name = 'split-input-file'"
    (tmp_path / "mine.py").write_text(code)
    status, output, errors = opt(f"--load-passes={tmp_path / 'mine.py'}")
    assert (status, output) == (1, "")
    assert "'split-input-file'" in errors and "has the name of one of the flags" in errors


def test_iterator_types_in_each_syntax():
    aliased = b'#kind = "parallel"\n' + GENERIC % b"#kind // any comment\n"
    status, generic, _ = opt("--mlir-print-op-generic", text=aliased)
    assert status == 0 and opt(text=generic.encode())[0] == 0


def test_a_pass_takes_the_deepest_nesting_allowed():
    assert opt("--normalize", text=nested_branches(500))[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    assert "math.exp" in opt(text=GOOD.decode().replace("\n", "\r\n").encode(encoding))[1]


def test_a_file_is_rewritten_in_place_only_on_success(tmp_path):
    path = tmp_path / "é.mlir"
    path.write_bytes(GOOD)
    assert opt(path, "-o", path, "--lower-to-cpu")[0] == 1
    assert path.read_bytes() == GOOD
    assert opt(path, "-o", path, "--fuse")[0] == 0
    assert "sched.kernel" in path.read_text()


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([OPT], input=GOOD, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize(
    ("sent", "status", "last_words"),
    [(signal.SIGINT, -signal.SIGINT, b""), (signal.SIGABRT, 1, b"shows which.\n")],
)
def test_a_signal_during_a_pass(tmp_path, sent, status, last_words):
    # The dump is larger than a pipe, so the process is still inside MLIR when the signal comes.
    path = tmp_path / "large.mlir"
    path.write_bytes(b"".join(GOOD.replace(b"@f", b"@f%d" % k) for k in range(3000)))
    command = [OPT, path, "--simplify", "--mlir-print-ir-before-all"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert b"IR Dump" in process.stderr.readline()
        process.send_signal(sent)
        rest = process.stderr.read()
    assert process.returncode == status
    assert rest.endswith(last_words)
    assert b"Traceback" not in rest
