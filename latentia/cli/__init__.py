"""The `latentia` command. Nothing heavy is imported until the arguments have been accepted."""

from latentia.cli.process import main, program

__all__ = ["main", "program"]
