#!/bin/sh
# Prints a Python on which release 0.1.0 runs. That needs system calls which conda-forge's and uv's builds lack.
for python in python3 /usr/bin/python3; do
	if "$python" -c 'import os, sys; sys.exit(sys.version_info < (3, 11) or not hasattr(os, "pidfd_open"))' 2>/dev/null; then
		command -v "$python"
		exit 0
	fi
done
exit 1
