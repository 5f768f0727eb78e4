"""Benchmarks. `python -m bench` runs the speed ones, and `python -m bench.packing` measures how well services pack."""
