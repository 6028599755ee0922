"""Locks, completion, notes and progress. base.py is the interface; this chooses what is behind it."""
