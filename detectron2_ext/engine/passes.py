"""An iteration's forward and backward passes: in turn, or overlapped on a CPU's cores."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from .throughput import use_threads


class Passes:
    """With `overlap`, one image's backward pass runs beside the next one's forward pass, on half the cores.

    Each kind of pass keeps its order, so the random numbers and the sum of the gradients stay the same.
    """

    def __init__(self, overlap: bool):
        threads = torch.get_num_threads()
        self.pools = [
            ThreadPoolExecutor(1, initializer=use_threads, initargs=(threads // 2, threads))
            for _ in range(2 if overlap and threads > 1 else 0)
        ]
        self.pending: list[Future] = []

    def run[T](self, forward: Callable[[], tuple[Tensor, T]]) -> T:
        """`forward` gives a loss and a result. The loss's gradients are complete only after `wait`."""
        loss, result = self.call(forward)
        if self.pools:
            self.pending.append(self.pools[1].submit(loss.backward))
        else:
            loss.backward()
        return result

    def call[T](self, action: Callable[[], T]) -> T:
        """Run `action` on the forward passes' thread.

        On the main thread it would start OpenMP workers, which then busy-wait and take the passes' cores.
        """
        return self.pools[0].submit(action).result() if self.pools else action()

    def wait(self) -> None:
        while self.pending:
            self.pending.pop(0).result()
