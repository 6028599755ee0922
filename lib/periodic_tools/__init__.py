import sys

__version__ = "0.2.0"

if sys.platform != "linux":  # before any import that would fail less clearly
    raise SystemExit(f"periodic-tools needs Linux, and this system is {sys.platform}")
