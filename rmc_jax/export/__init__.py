"""Exports a trained model as files that need neither its run nor this package."""

from rmc_jax.export.directory import FORMATS, export

__all__ = ["FORMATS", "export"]
