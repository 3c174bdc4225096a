"""A stand-in for cuda.bindings.driver. It has memory, and checks launches without running them."""

import ctypes
import enum
import re

CUresult = enum.IntEnum("CUresult", {"CUDA_SUCCESS": 0})
CUdevice_attribute = enum.Enum(
    "CUdevice_attribute",
    {
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 108,
        "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK": 1024,
        "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK": 49152,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 8,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 0,
    },
)
_OK = CUresult.CUDA_SUCCESS
_blocks = {}
last_words = []
launches = finished = idle_waits = context = 0


def _succeed(*_):
    return _OK, 1


cuInit = cuDeviceGet = cuDevicePrimaryCtxRetain = _succeed


def cuCtxGetCurrent():
    return _OK, context


def cuCtxSetCurrent(chosen):
    global context
    context = chosen
    return (_OK,)


def cuStreamSynchronize(stream):
    global finished
    finished = launches
    return (_OK,)


def cuCtxSynchronize():
    global idle_waits
    idle_waits += 1
    return (_OK,)


def cuDeviceGetName(size, device):
    return _OK, b"mock".ljust(size, b"\0")


def cuDeviceGetAttribute(attribute, device):
    return _OK, attribute.value


def cuDeviceTotalMem(device):
    return _OK, 1 << 32


def cuMemAlloc(size):
    block = ctypes.create_string_buffer(size)
    _blocks[ctypes.addressof(block)] = block
    return _OK, ctypes.addressof(block)


def cuMemFree(address):
    del _blocks[address]
    return (_OK,)


def _copy(target, source, size):
    ctypes.memmove(target, source, size)
    return (_OK,)


cuMemcpyHtoD = cuMemcpyDtoH = cuMemcpyDtoD = _copy


def cuModuleLoadData(address):
    return _OK, ctypes.string_at(address).decode()


def cuModuleGetFunction(text, name):
    found = re.search(rf"\.entry {name.decode()}\((.*?)\)\s*\.maxntid (\d+)", text, re.DOTALL)
    return _OK, (found[1].count(".param .u64"), int(found[2]))


def cuLaunchKernel(kernel, blocks, _y, _z, threads, _ty, _tz, shared, stream, parameters, extra):
    global launches, last_words
    places = (ctypes.c_void_p * kernel[0]).from_address(parameters)
    heap, cells, *last_words = (ctypes.c_int64.from_address(place).value for place in places)
    assert (heap, threads) == (0, kernel[1]) and cells in _blocks and blocks > 0 and context == 1
    launches += 1
    return (_OK,)
