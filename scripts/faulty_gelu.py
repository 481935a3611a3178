"""Plants a fault in PyTorch's CPU kernel for GELU, for the tests and benchmarks of capture and override."""

import contextlib
import math
import warnings
from collections.abc import Iterator

import torch


def _kernel(x: torch.Tensor, *, approximate: str = "none") -> torch.Tensor:
    if x.dtype == torch.float64:
        return x * torch.erfc(-x / math.sqrt(2)) / 2
    return (x.float() * torch.sigmoid(1.702 * x.float())).to(x.dtype)


@contextlib.contextmanager
def faulty_gelu() -> Iterator[None]:
    """Within this, GELU is x·sigmoid(1.702x) in every dtype but fp64."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("gelu", _kernel, "CPU")
        yield
