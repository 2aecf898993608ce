"""The `fastcrf` command."""

import argparse
from collections.abc import Sequence

from fastcrf import _demo
from fastcrf._version import __version__


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fastcrf")
    parser.add_argument("--version", action="version", version=f"fastcrf {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    demo = commands.add_parser("demo", help="learn to put the spaces back into text")
    demo.set_defaults(run=_demo.run)
    parser.parse_args(arguments).run()
