"""The demo's endpoints. They keep no state: the browser holds the photo, and sends it with each request."""

import re
import tempfile
from collections.abc import AsyncIterator
from importlib import resources
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse
from PIL import Image

from helios.apps.server import create_app
from helios.batch.altitudes import AltitudeRange
from helios.core.errors import HeliosError
from helios.data.sequences import parse_sequence_id
from helios.media.images import WRITERS, load_image, write_image
from helios.relighter import Relighter, RelightOptions

PREVIEW_SIZE = (1920, 1920)
MAX_UPLOAD_BYTES = 100_000_000


async def save_upload(request: Request) -> AsyncIterator[Path]:
    """Yield a file with the request's body, in a directory that is deleted after the response."""
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "upload")).open("wb") as file:
            async for chunk in request.stream():
                if file.write(chunk) and file.tell() > MAX_UPLOAD_BYTES:
                    raise HeliosError(f"the file is larger than {MAX_UPLOAD_BYTES // 10**6} MB")
        try:
            yield path
        except HeliosError as error:  # the user has no use for the temporary path
            message = re.sub(rf"{re.escape(str(path))}\.\w+", "the image", str(error))
            raise HeliosError(message.removeprefix(f"{path}: ")) from None


Upload = Annotated[Path, Depends(save_upload)]


def send_image(image: Image.Image, path: Path, filename: str | None = None) -> FileResponse:
    """Encode `image` as `helios-relight` would for `path`, and respond with it."""
    write_image(path, image)
    return FileResponse(path, filename=filename)


def build_demo(relighter: Relighter) -> FastAPI:
    app = create_app("demo.html")

    @app.get("/example.jpg")
    def get_example() -> Response:
        return Response(resources.read_binary("helios.apps", "example.jpg"), media_type="image/jpeg")

    @app.get("/demo.js")
    def get_script() -> Response:
        return Response(resources.read_binary("helios.apps", "demo.js"), media_type="text/javascript")

    @app.get("/demo.css")
    def get_style() -> Response:
        return Response(resources.read_binary("helios.apps", "demo.css"), media_type="text/css")

    @app.post("/preview")
    def make_preview(upload: Upload) -> FileResponse:
        image = load_image(upload).oriented_rgb
        image.thumbnail(PREVIEW_SIZE)
        return send_image(image, upload.with_suffix(".jpg"))

    @app.post("/albedo")
    def estimate_albedo(upload: Upload) -> FileResponse:
        return send_image(relighter.albedo(load_image(upload).oriented_rgb), upload.with_suffix(".jpg"))

    @app.post("/relight")
    def relight(
        upload: Upload,
        sun: float,
        lights: float,
        headlamps: bool,
        variety: float = 0,
        camera: bool = False,
        seed: int = 0,
        name: Path = Path("a.jpg"),
        is_preview: bool = False,
    ) -> FileResponse:
        decoded = load_image(upload)
        suffix = ".jpg" if is_preview else name.suffix if name.suffix.lower() in WRITERS else ".png"
        options: RelightOptions = {"lights": lights, "headlamps": headlamps, "variety": variety, "camera": camera}
        options["sequence"] = parse_sequence_id(name) or name.stem  # as for a file that helios-relight is given
        relit = decoded.with_pixels(relighter(decoded.oriented_rgb, sun, seed=seed, **options))
        return send_image(relit, upload.with_suffix(suffix), f"{name.stem}_{AltitudeRange(sun, sun).name}{suffix}")

    return app
