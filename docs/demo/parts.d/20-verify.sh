#!/bin/sh -eu
tar -dzf "$ARCHIVE" -C "$SOURCE"
echo "$ARCHIVE matches $SOURCE"
