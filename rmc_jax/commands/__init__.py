"""The commands of `rmc`. Each is a function, and one that declares its arguments."""
