"""Looking at what a call does on its accelerator."""

import numpy as np

from loopgrad.targets import registry


def device_of(target):
    return registry.resolve(target).open_device()


def use_of(compiled, *args):
    """Of a plain call, after one that has sized its tapes. A profile would split its tasks."""
    device = device_of(compiled._target)
    compiled(*args)
    device.start_recording()
    compiled(*args)
    return device.stop_recording()


def launch_count(use):
    return sum(use.launches.values())


def described(folder, like, **changes):
    """The path of a built-in description with other values."""
    from loopgrad.targets import registry

    lines = [
        x
        for x in registry.files()[like].read_text().splitlines()
        if x.split(" =")[0] not in changes
    ]
    spelled = {
        key: str(x).lower() if isinstance(x, bool | np.bool_) else repr(x)
        for key, x in changes.items()
    }
    path = folder / f"{like}-changed.toml"
    path.write_text("\n".join([*lines, *(f"{key} = {x}" for key, x in spelled.items())]))
    return str(path)
