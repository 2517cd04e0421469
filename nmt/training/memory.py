"""Returns unused memory to the operating system between the phases of a fine-tuning run."""

import ctypes
import gc
import platform


def release_free_memory() -> None:
    """Collect reference cycles, and release the free pages of glibc's heaps.

    Training disables automatic trimming, and cannot reuse the heaps of the decoding threads. With a large model, the
    peak RSS would otherwise be the sum of both.
    """
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
