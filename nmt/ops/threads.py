"""A thread pool whose workers each run PyTorch operators on one core."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

_thread_count_lock = threading.Lock()


class WorkerPool:
    """Up to `worker_count` reusable threads, each with intra-op parallelism disabled.

    One batch per core is faster than splitting each small matmul across cores. Threads start on first use, and exit
    on `close` or when the pool is garbage-collected. `map` is thread-safe, but must not be called by a worker.
    """

    def __init__(self, worker_count: int) -> None:
        self.worker_count = max(worker_count, 1)
        self._executor = ThreadPoolExecutor(self.worker_count, "nmt-worker", _disable_intra_op_parallelism)

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `function(item)` for each of `items`, in order. With one item or worker, use the calling thread."""
        if min(self.worker_count, len(items)) <= 1:
            return [function(item) for item in items]
        return list(self._executor.map(function, items))

    def close(self) -> None:
        """Wait for the submitted items, then stop the worker threads."""
        self._executor.shutdown()


def _disable_intra_op_parallelism() -> None:
    # `set_num_threads` sets the calling thread's count and the default for new threads. A second thread restores the
    # default.
    with _thread_count_lock:
        restore_thread = threading.Thread(target=torch.set_num_threads, args=[torch.get_num_threads()])
        torch.set_num_threads(1)
        restore_thread.start()
        restore_thread.join()
