"""The `uda-lightning` command."""

from uda_lightning.cli.main import main

__all__ = ["main"]
