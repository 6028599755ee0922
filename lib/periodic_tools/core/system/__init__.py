"""The loop, and starting, finding and ending processes."""
