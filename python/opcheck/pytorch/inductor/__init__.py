"""Records what torch.compile runs: each generated kernel, and each graph as a whole."""
