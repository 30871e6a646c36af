"""The runs behind docs/results.md, and the scripts that generate docs pages."""
