"""`retrieval serve`: browse, search and teach in the browser."""

from typing import Annotated

import typer

from retrieval.cli.showing import CollectionFolder, Device, say


def serve(
    collection: CollectionFolder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="RETRIEVAL_TOKEN", help="By default one is made up.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A further host name to answer to, as of a proxy."),
    ] = None,
    upload_limit: Annotated[int, typer.Option(min=1, metavar="MB", help="The largest upload.")] = 50,
    open_page: Annotated[bool, typer.Option("--open", help="Open the page in your browser.")] = False,
    device: Device = None,
) -> None:
    """Browse, search and teach a collection in the browser."""
    from retrieval.collection.collection import Collection
    from retrieval.web.access import Access
    from retrieval.web.app import create_app
    from retrieval.web.server import listen, opening_page, page_address, run

    access = Access.for_address(host, token, allow_host or ())
    photos = Collection.open(collection, device=device)
    app = create_app(photos, access, upload_limit * 10**6)
    with listen(host, port) as listener:
        port = listener.getsockname()[1]
        address = page_address(host, port, access)
        say(f"Serving {len(photos):,} images at {address}")
        say("Press Ctrl+C to stop. Every label is saved as it is given.", aside=True)
        if open_page:
            typer.launch(opening_page(address, port).as_uri())
        run(app, photos, listener)
