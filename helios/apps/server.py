"""The HTTP server that the demo and the study share."""

import socket
from contextlib import suppress
from importlib import resources

import uvicorn
from fastapi import FastAPI, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse

from helios.core.errors import HeliosError

LOOPBACK = "127.0.0.1"
DEFAULT_PORTS = range(7860, 7960)


def create_app(page_name: str) -> FastAPI:
    """Return an app that serves the package's file `page_name` at /, and answers a `HeliosError` with status 400."""
    app = FastAPI(openapi_url=None)

    @app.get("/")
    def get_page() -> HTMLResponse:
        return HTMLResponse(resources.read_binary("helios.apps", page_name))

    @app.exception_handler(HeliosError)
    def format_error(request: Request, error: HeliosError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400)

    return app


def open_listener(host: str, port: int | None) -> socket.socket:
    """Listen on `port` or, if it is None, on the first free one of `DEFAULT_PORTS`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    *candidates, last = [port] if port else DEFAULT_PORTS
    for candidate in candidates:
        with suppress(OSError):
            return socket.create_server((host, candidate), family=family)
    return socket.create_server((host, last), family=family)


def serve(app: FastAPI, port: int | None, host: str = LOOPBACK) -> None:
    """Print the URL of `app`, and serve it until the process is interrupted."""
    if host == LOOPBACK:  # otherwise a web page could reach it by DNS rebinding
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])
    with open_listener(host, port) as listener, suppress(KeyboardInterrupt):
        print(f"serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
