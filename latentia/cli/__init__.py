"""The `latentia` command. Nothing heavy is imported until the arguments have been accepted."""

from latentia.cli.process import main

__all__ = ["main"]
