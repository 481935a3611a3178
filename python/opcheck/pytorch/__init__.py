"""Capture and override at PyTorch's dispatcher."""
