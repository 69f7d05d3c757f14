"""Measurements of speed, memory and robustness. Run each from the checkout as `python -m benchmarks.NAME`."""
