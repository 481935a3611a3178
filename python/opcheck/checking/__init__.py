"""Checks arrays that are in memory, through the engine that comes with the full install."""
