"""The `retrieval` command."""

import typer

from retrieval.cli.demo import demo
from retrieval.cli.failures import reporting
from retrieval.cli.inspect import inspect
from retrieval.cli.propose import propose

app = typer.Typer(
    help="Find photographs by the objects in them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, inspect, propose):
    app.command()(command)


def main() -> None:
    with reporting():
        app()
