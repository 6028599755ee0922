#!/bin/sh -eu
sha256sum "$BACKUPS"/man-*.tar.gz | tee state/report.txt
