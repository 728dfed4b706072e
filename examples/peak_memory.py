#!/usr/bin/env python3
"""Run a command, and print the most memory that it held at any time, as Linux counted it."""

import resource
import subprocess
import sys

if __name__ == "__main__":
    code = subprocess.call(sys.argv[1:])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"Peak memory: {peak / 1e6:.0f} MB")
    sys.exit(code)
