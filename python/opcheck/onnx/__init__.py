"""Dumps from ONNX models, and from ONNX's test-data folders."""
