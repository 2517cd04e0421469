"""Thread reuse, thread counts and shutdown of `WorkerPool`."""

import threading

import pytest
import torch

from nmt.ops.threads import WorkerPool


def get_worker_threads(pool):
    """Return the set of threads of `pool`. The barrier makes each worker take one item."""
    barrier = threading.Barrier(pool.worker_count, timeout=60)

    def get_current_thread(_):
        barrier.wait()
        return threading.current_thread()

    return set(pool.map(get_current_thread, range(pool.worker_count)))


def test_threads_are_reused_until_close():
    pool = WorkerPool(2)
    threads = get_worker_threads(pool)
    assert len(threads) == 2 and get_worker_threads(pool) == threads
    pool.close()
    assert not any(thread.is_alive() for thread in threads)


def test_threads_exit_when_pool_is_garbage_collected():
    for thread in get_worker_threads(WorkerPool(2)):
        thread.join(timeout=60)
        assert not thread.is_alive()


def test_only_workers_have_intra_op_parallelism_disabled():
    original_thread_count, new_thread_counts = torch.get_num_threads(), []
    torch.set_num_threads(2)
    try:
        assert WorkerPool(2).map(lambda _: torch.get_num_threads(), range(4)) == [1] * 4
        thread = threading.Thread(target=lambda: new_thread_counts.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        assert new_thread_counts == [2] and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original_thread_count)


def test_pool_is_usable_after_an_exception():
    pool = WorkerPool(2)
    with pytest.raises(ZeroDivisionError):
        pool.map(lambda divisor: 1 / divisor, [1, 0, 2])
    assert pool.map(abs, [-1, -2]) == [1, 2]
