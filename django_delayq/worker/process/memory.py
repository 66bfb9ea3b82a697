"""How much memory this process holds."""

import ctypes
import os
import resource
import sys
from contextlib import suppress

MB = 1024 * 1024

_PROC_PIDTASKINFO = 4


def resident_size() -> int:
    """In bytes. Where the present size cannot be read, the largest so far stands in for it."""
    if sys.platform == "darwin":
        # struct proc_taskinfo has 96 bytes, and starts with the virtual and the resident size.
        info = (ctypes.c_uint64 * 12)()
        size = ctypes.sizeof(info)
        read = ctypes.CDLL(None).proc_pidinfo
        if read(os.getpid(), _PROC_PIDTASKINFO, ctypes.c_uint64(0), info, size) == size:
            return int(info[1])
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as statm:
        return int(statm.read(256).split()[1]) * resource.getpagesize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
