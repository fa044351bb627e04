"""The command line. Each command is a module with `configure(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from tinytrt.cli import opt
from tinytrt.ir.errors import TinyTRTError
from tinytrt.version import __version__

COMMANDS = {"opt": opt}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tinytrt", description="A small, fast tensor compiler.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.configure(commands.add_parser(name, help=summary, description=summary))
    arguments = parser.parse_args(argv)
    try:
        COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would flush, and fail, again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TinyTRTError, OSError) as error:
        print(f"tinytrt {arguments.command}: error: {error}", file=sys.stderr)
        return 1
    return 0
