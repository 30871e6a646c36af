"""Other implementations. Each runs in an environment of its own."""
