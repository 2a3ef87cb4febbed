"""Speed, memory and conformance, as ratios within one run: `python -m benchmarks --help`."""
