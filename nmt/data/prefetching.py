"""Reading batches in a background thread."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

PREFETCH_COUNT = 4


def prefetch_items[Item](items: Iterator[Item]) -> Generator[Item, None, None]:
    """Yield the infinite iterator `items` in order, while one thread computes the next `PREFETCH_COUNT` of them."""
    with ThreadPoolExecutor(1) as executor:
        pending = deque(executor.submit(next, items) for _ in range(PREFETCH_COUNT))
        while True:
            pending.append(executor.submit(next, items))
            yield pending.popleft().result()
