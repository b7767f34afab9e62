"""Real `kill -9`s of a process that writes files and SQL rows. See `python -m crashes`."""
