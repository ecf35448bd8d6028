"""The application: the API under /api, and the page."""

import mimetypes
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from retrieval.collection.collection import Collection
from retrieval.collection.export.spreadsheet import as_unicode
from retrieval.errors import InputError
from retrieval.web.access import Access, Guard
from retrieval.web.picture_cache import Pictures
from retrieval.web.routes.duplicates import duplicate_routes
from retrieval.web.routes.finding import search_routes
from retrieval.web.routes.locating import locating_routes
from retrieval.web.routes.pictures import picture_routes
from retrieval.web.routes.shapes import refuse_repeats
from retrieval.web.routes.teaching import teach_routes

STATIC = Path(__file__).with_name("static")
UPLOAD_LIMIT = 50 * 10**6

# Windows may register .js as plain text, which browsers refuse as a module.
mimetypes.add_type("text/javascript", ".js")


def create_app(photos: Collection, access: Access, upload_limit: int = UPLOAD_LIMIT) -> FastAPI:
    """`upload_limit` is the largest body of any request, in bytes."""
    # FastAPI's own documentation pages would load their scripts from the network.
    app = FastAPI(
        title="retrieval", version="1", openapi_url="/api/openapi.json", docs_url=None, redoc_url=None
    )
    pictures = Pictures()
    for router in (
        search_routes(photos, pictures, upload_limit),
        picture_routes(photos, pictures),
        teach_routes(photos, pictures),
        duplicate_routes(photos),
        locating_routes(photos),
    ):
        app.include_router(router, prefix="/api", dependencies=[Depends(refuse_repeats)])
    for path in ("/", "/search", "/teach", "/duplicates"):
        app.add_api_route(path, _page, methods=["GET", "HEAD"], include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (InputError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=upload_limit)
    app.add_middleware(Guard, access=access, body_limit=upload_limit)
    return app


async def _page() -> Response:
    return FileResponse(STATIC / "index.html")


async def _explain(request: Request, error: Exception) -> Response:
    if getattr(error, "status_code", None) == 404 and not request.url.path.startswith(("/api/", "/static/")):
        return FileResponse(STATIC / "index.html", 404)  # The page says so, and shows the way back.
    status, message, headers = 400, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        message = " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:3])
    elif isinstance(error, OSError):
        status, message = 500, f"The server cannot use {error.filename or 'its disk'}: {error.strerror}."
    return JSONResponse({"error": as_unicode(message)}, status, headers)
