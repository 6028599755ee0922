#!/bin/sh -eu
find "$BACKUPS" -name 'man-*.tar.gz' -mtime +7 -print -delete
