"""A run's directory: its files, its lock and its exported weights."""
