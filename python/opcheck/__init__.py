"""Captures a model's operator calls for the opcheck program. Importing it loads no framework."""

__version__ = "0.1.0"


def capture(folder: str, model: object = None) -> object:
    """Records the operator calls of a `with` block."""
    from .pytorch.recorder import Capture

    return Capture(folder, model)
