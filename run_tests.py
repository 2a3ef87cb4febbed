#!/usr/bin/env python3
"""Runs every model folder under the given roots: python run_tests.py ROOT... [options]"""

import sys

from harness.cli.run import run_tests

if __name__ == "__main__":
    sys.exit(run_tests())
