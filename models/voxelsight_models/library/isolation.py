"""Keeping the library's work apart from the global state of the program that calls it."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def isolated() -> Iterator[None]:
    """Work with PyTorch's defaults, and leave the caller's random numbers as they were.

    Were they left seeded, a loop that shuffles and fits would draw the same shuffle each time.
    """
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        with torch.random.fork_rng(), torch.inference_mode(False), torch.enable_grad():
            yield
