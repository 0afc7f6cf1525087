"""Benchmarks that `provisor bench` runs."""
