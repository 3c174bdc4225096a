"""Capturing what a call prints."""

import contextlib
import io


def printed(function, *args, **kwargs):
    """The call's result, and what it wrote to `sys.stdout`."""
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        found = function(*args, **kwargs)
    return found, stream.getvalue()
