"""Rules, tolerances and mismatches: arrays in, verdict out."""
