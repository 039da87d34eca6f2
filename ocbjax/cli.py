"""The `ocbjax` command."""

import argparse
from collections.abc import Sequence

from ocbjax import _demo


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="ocbjax", description="Offline contextual bandits in JAX.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summary = "learn and certify a policy on handwritten digits, then train a recommender (offline)"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.set_defaults(run=_demo.run)
    parser.parse_args(arguments).run()
