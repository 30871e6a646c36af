"""One file of presets per experiment."""
