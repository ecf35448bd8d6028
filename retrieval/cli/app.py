"""The `retrieval` command."""

import signal
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from retrieval.cli.commands.compare import compare
from retrieval.cli.commands.demo import demo
from retrieval.cli.commands.duplicates import duplicates
from retrieval.cli.commands.export import export
from retrieval.cli.commands.export_model import export_model
from retrieval.cli.commands.index import index
from retrieval.cli.commands.info import info
from retrieval.cli.commands.inspect import inspect
from retrieval.cli.commands.propose import propose
from retrieval.cli.commands.search import search
from retrieval.cli.commands.serve import serve
from retrieval.cli.commands.teach import teach
from retrieval.cli.commands.train_proposals import train_proposals
from retrieval.cli.failures import reporting
from retrieval.cli.process import own_process


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of an option that takes one value, the parser would keep the last and drop the rest in silence."""
        for option, times in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                ctx.fail(f"{option.opts[0]} takes one value, and was given {times} times.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Find photographs by the objects in them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo,
    index,
    search,
    teach,
    duplicates,
    serve,
    export,
    info,
    inspect,
    compare,
    export_model,
    propose,
    train_proposals,
):
    app.command(cls=Command)(command)


def main() -> None:
    own_process()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwinding removes unfinished files.
    with reporting():
        app()
