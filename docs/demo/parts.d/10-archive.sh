#!/bin/sh -eu
mkdir -p "$BACKUPS"
tar -czf "$ARCHIVE.new" -C "$SOURCE" .
mv "$ARCHIVE.new" "$ARCHIVE"
