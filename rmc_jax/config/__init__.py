"""Configs: their keys, presets, overrides and migration."""

from rmc_jax.config.base import base_config
from rmc_jax.config.presets import schedule, with_preset

__all__ = ["base_config", "schedule", "with_preset"]
