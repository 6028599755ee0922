"""The file store: a name is a path on this machine."""
