"""Runs the checker's calls on a framework's kernels. It never judges them."""
