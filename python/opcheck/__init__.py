"""Captures a model's operator calls for the opcheck program. Importing it loads no framework."""

__version__ = "0.1.0"
