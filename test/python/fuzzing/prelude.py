"""What generated programs import."""

import math

import numpy as np

import loopgrad as lg

f64, f32, i64, i32 = np.float64, np.float32, np.int64, np.int32
i8, i16, u8, u16, u32, u64 = np.int8, np.int16, np.uint8, np.uint16, np.uint32, np.uint64


def weights(shape, dtype):
    numbers = np.arange(math.prod(shape)).astype(dtype)
    return ((numbers * 7 + 3) % 11 / 8 - 0.55).reshape(shape)[()]


def score(value, dtype):
    if np.result_type(value).kind == "u":  # A huge one would swamp the floats.
        value = value % 13
    return np.sum(np.asarray(value, dtype) * weights(np.shape(value), dtype))


@lg.checkpoint
def relax(value, count):
    for _ in range(count % 4):
        value = value / (1 + value * value)
    return value * 1


def blend(target, source, count):
    """Write to an argument, whose rows may overlap the other's."""
    for k in range(len(target)):
        if k == count:
            return
        target[k] = source[-1 - k].copy()


def overwritten(values, mask, others):
    values[mask] = others[mask]
    return values


def skipping(values, data):
    total = 0.0
    for value, datum in zip(values, data, strict=True):
        term = np.sin(value * datum)
        if np.isnan(term):
            continue
        total += term
    return total


def rejecting(values, data):
    """A step is taken, and undone if it has gone wrong."""
    state = values[0]
    for k in range(len(values)):
        trial = np.sin(state + values[k] * data[k])
        if np.isfinite(trial):
            state = trial
    return state
