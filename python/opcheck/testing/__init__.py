"""Tests a kernel against its reference, on cases that are made from example inputs."""
