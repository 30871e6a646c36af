"""Sequences from CSV, Parquet, .npz and .ts files or arrays, with a row per step."""
