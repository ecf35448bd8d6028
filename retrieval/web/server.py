"""Listening on an address, and getting ready for the first click."""

import html
import logging
import os
import socket
import threading
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from retrieval.collection.collection import Collection
from retrieval.common.files import cache_folder, write_whole
from retrieval.errors import InputError
from retrieval.web.access import Access
from retrieval.web.picture_cache import Pictures

logger = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. See --host and --port.") from error
    # Connections inherit it. Without it a small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def page_address(host: str, port: int, access: Access) -> str:
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{name}:{port}/?token={access.token}"


def opening_page(address: str, port: int) -> Path:
    """A private file that leads to the address. Other users can read a browser's command line."""
    path = cache_folder("web-1") / f"open-{port}.html"
    write_whole(path, f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">'.encode())
    return path


def run(app: FastAPI, photos: Collection, listener: socket.socket) -> None:
    """Serve until interrupted. Browsing works at once, while the slow parts load behind it."""
    threading.Thread(target=_prepare, args=[photos], daemon=True).start()
    # An access log would hold the token.
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run([listener])


def _prepare(photos: Collection) -> None:
    try:
        if len(photos):
            photos.search(id=photos.browse(count=1)[0].id)
            if photos.snapshot().has_words:
                photos.search(text="photograph")
            photos.teach("\N{MIDDLE DOT}").suggest(1)  # Any search builds what all share; none is saved.
            if photos.classes:
                logger.debug("Loaded %r", photos.model)
        Pictures().tidy()
    except (InputError, OSError) as error:
        logger.warning("Warning: %s", error)
