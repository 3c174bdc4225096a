"""Processes that stay up between calls, and are replaced when a call crashes or hangs."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from loopgrad.errors import Error

_START_SECONDS = 120
_SERVE = (
    "import sys; sys.path[:] = sys.argv[2:]; from loopgrad.tuning.workers import serve; serve()"
)


class Failure(Exception):
    """A call in a worker crashed, hung or raised."""


class OutOfTime(Exception):
    """The time limit of the whole run has come. It says nothing about the call in progress."""


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_exit_without, args=(os.getppid(),), daemon=True).start()
    import loopgrad.tuning.runner  # noqa: F401  (it is slow to load, and must not count as a hang)

    with Connection(int(sys.argv[1])) as parent, contextlib.suppress(EOFError, OSError):
        parent.send(None)
        while True:
            function, arguments = parent.recv()
            try:
                answer = True, function(*arguments)
            except Exception as error:
                answer = False, f"{type(error).__name__}: {error}"
            parent.send(answer)


class Worker:
    def __init__(self) -> None:
        self._lock, self._is_closed = threading.Lock(), False
        self._start()

    def _start(self) -> None:
        own, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the tuner, which then stops its workers.
            )
        self._connection, self._is_ready = Connection(own.detach()), False

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """Stop the process. A call in progress on another thread raises OutOfTime."""
        with self._lock:
            self._is_closed = True
            self._stop()

    def _restart(self) -> None:
        with self._lock:
            if self._is_closed:
                raise OutOfTime
            self._stop()
            self._connection.close()
            self._start()

    def wait_until_ready(self, deadline: float) -> None:
        if self._is_ready:
            return
        left = deadline - time.monotonic()
        try:
            if self._connection.poll(max(0, min(left, _START_SECONDS))):
                self._is_ready = self._connection.recv() is None
                return
            if left < _START_SECONDS:
                raise OutOfTime
        except (EOFError, OSError):
            pass
        raise Error("a tuning worker did not start; `loopgrad doctor` may show why")

    def _crash_message(self) -> str:
        status = self._process.wait()
        name = signal.strsignal(-status) if status < 0 else f"status {status}"
        return f"crashed: {name}"

    def call(
        self, function: Callable[..., Any], *arguments: Any, limit: float, deadline: float
    ) -> Any:
        """Call a function. Raises Failure after `limit` seconds, and OutOfTime at `deadline`."""
        if self._process.poll() is not None and self._is_ready:  # It was killed while idle.
            self._restart()
        self.wait_until_ready(deadline)
        if (left := deadline - time.monotonic()) <= 0:
            raise OutOfTime
        try:
            self._connection.send((function, arguments))
            answer = self._connection.recv() if self._connection.poll(min(limit, left)) else None
        except (EOFError, OSError):
            answer = False, self._crash_message()
        if answer is not None and answer[0]:
            return answer[1]
        self._restart()  # Even a wrong result may have left its memory damaged.
        if answer is None and left < limit:
            raise OutOfTime
        raise Failure(f"hung for {limit:.1f} s" if answer is None else answer[1])
