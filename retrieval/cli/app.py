"""The `retrieval` command."""

import signal
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from retrieval.cli.compare import compare
from retrieval.cli.demo import demo
from retrieval.cli.export import export
from retrieval.cli.export_model import export_model
from retrieval.cli.failures import reporting
from retrieval.cli.index import index
from retrieval.cli.info import info
from retrieval.cli.inspect import inspect
from retrieval.cli.process import own_process
from retrieval.cli.propose import propose
from retrieval.cli.search import search
from retrieval.cli.serve import serve
from retrieval.cli.teach import teach
from retrieval.cli.train_proposals import train_proposals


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
