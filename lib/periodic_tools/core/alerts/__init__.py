"""Telling people and monitors: hooks, pings, mail and notifications. Each is a job for the runner."""
