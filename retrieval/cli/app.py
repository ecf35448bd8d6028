"""The `retrieval` command."""

import signal
import sys

import typer

from retrieval.cli.compare import compare
from retrieval.cli.demo import demo
from retrieval.cli.export import export
from retrieval.cli.export_model import export_model
from retrieval.cli.failures import reporting
from retrieval.cli.garbage import collect_seldom
from retrieval.cli.index import index
from retrieval.cli.info import info
from retrieval.cli.inspect import inspect
from retrieval.cli.propose import propose
from retrieval.cli.search import search
from retrieval.cli.serve import serve
from retrieval.cli.teach import teach
from retrieval.cli.train_proposals import train_proposals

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
    app.command()(command)


def main() -> None:
    collect_seldom()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwinding removes unfinished files.
    with reporting():
        app()
