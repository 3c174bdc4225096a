"""`loopgrad`: the commands, and how they end."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence

from loopgrad import __version__
from loopgrad.cli import demo, doctor, model, passes, port, replay, run, store, tune
from loopgrad.errors import Error

# A command is a module with a docstring, `add_arguments(parser)` and `main(arguments)`.
_COMMANDS = {
    "demo": demo,
    "doctor": doctor,
    "run": run,
    "tune": tune,
    "store": store,
    "model": model,
    "replay": replay,
    "port": port,
    "passes": passes,
}
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d[\d._eE+-]*|inf|nan)")


def _summary(name: str) -> str:
    return (_COMMANDS[name].__doc__ or "").partition("\n")[0]


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    listed = "".join(f"\n  {name:<8}{_summary(name)}" for name in _COMMANDS)
    parser = argparse.ArgumentParser(
        prog="loopgrad",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description="Compile and differentiate plain NumPy functions.",
        epilog=f"commands:{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"loopgrad {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of those below")
    name = parser.parse_args(argv[:1] or ["--help"]).command

    # Not a subparser, which could not take operands on both sides of a flag.
    parser = argparse.ArgumentParser(
        prog=f"loopgrad {name}", description=_summary(name), allow_abbrev=False
    )
    _COMMANDS[name].add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(main=_COMMANDS[name].main)
    # A leading space keeps argparse from taking a number such as -1e-3 for a flag.
    words = [f" {word}" if _NEGATIVE_NUMBER.fullmatch(word) else word for word in argv[1:]]
    return parser.parse_intermixed_args(words)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"loopgrad: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of a user's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int = arguments.main(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("loopgrad: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        subject = "" if error.filename is None else f"{error.filename}: "
        print(f"loopgrad: error: {subject}{error.strerror or error}", file=sys.stderr)
    except Error as error:
        print(f"loopgrad: error: {error}", file=sys.stderr)
    return 1
