"""The command line. Each command is a module with `configure(parser)` and `run(arguments)`.

A command's docstring is its help: a line that says what it does, and then details and examples.
"""

from __future__ import annotations

import argparse
import logging
import os
import sys
from collections.abc import Sequence

from tinytrt.tools.cli import bench, compile, doctor, inspect, opt, report, run
from tinytrt.version import __version__

COMMANDS = {
    "compile": compile,
    "run": run,
    "bench": bench,
    "inspect": inspect,
    "opt": opt,
    "doctor": doctor,
}
_INTERRUPTED = 130  # as a shell reports SIGINT

log = logging.getLogger("tinytrt")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if arguments.verbose:
        logging.basicConfig(format="%(relativeCreated)7.0f ms  %(message)s")
        log.setLevel(logging.DEBUG)
    try:
        COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would flush, and fail, again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        log.debug("The command failed.", exc_info=True)
        print(f"tinytrt {arguments.command}: error: {report.explained(error)}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tinytrt",
        description="A small, fast tensor compiler for CUDA and the CPU.",
        epilog="`tinytrt COMMAND --help` gives a command's options, with examples.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for name, command in COMMANDS.items():
        summary, _, details = (command.__doc__ or "").partition("\n\n")
        own = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=details,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.configure(own)
        own.add_argument("-v", "--verbose", action="store_true", help="log to standard error")
    return parser
