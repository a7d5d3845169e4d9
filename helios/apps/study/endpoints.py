"""The study's endpoints. No response holds a method's name, or a file's path, format, size or metadata."""

import io
import logging
from typing import Annotated, Literal

from fastapi import Body, FastAPI, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse
from PIL import Image

from helios.apps.server import create_app
from helios.apps.study.database import Choice, StudyDatabase
from helios.apps.study.design import StudyDesign
from helios.core.errors import HeliosError

MAX_IMAGE_SIZE = (1280, 1280)

Position = Annotated[int, Path(ge=0, lt=2**31)]


def build_study(design: StudyDesign, database: StudyDatabase) -> FastAPI:
    database.initialize(design)
    app = create_app("study.html")

    @app.exception_handler(HeliosError)
    @app.exception_handler(OSError)
    def log_error(request: Request, error: Exception) -> JSONResponse:
        logging.error(error)  # a path in the message could name a method
        return JSONResponse({"detail": "the server could not read a file"}, 500)

    @app.post("/participants")
    def add_participant() -> str:
        return database.add_participant(design)

    @app.get("/participants/{participant}")
    def get_next_trial(participant: str) -> dict[str, object]:
        if not (trials := database.get_trials(participant)):
            raise HTTPException(404)
        for position, (choice, trial) in enumerate(trials):
            if choice is None:
                question = design.criteria[trial.criterion]
                return {"position": position, "total": len(trials), "task": trial.task, "question": question}
        return {"position": len(trials), "total": len(trials)}

    @app.put("/participants/{participant}/{position}")
    def record_vote(participant: str, position: Position, choice: Annotated[Choice, Body()]) -> dict[str, object]:
        database.record_vote(participant, position, choice)
        return get_next_trial(participant)

    @app.get("/participants/{participant}/{position}/{side}")
    def get_image(participant: str, position: Position, side: Literal["reference", "left", "right"]) -> Response:
        if position >= len(trials := database.get_trials(participant)):
            raise HTTPException(404)
        _, trial = trials[position]
        paths = design.frames[trial.task][trial.frame]
        image = design.load_unchanged_image(paths.reference)
        if side != "reference":
            output = design.load_unchanged_image(paths.outputs[trial.left if side == "left" else trial.right])
            image = output.resize(image.size, Image.Resampling.LANCZOS)
        image.thumbnail(MAX_IMAGE_SIZE)
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        return Response(file.getvalue(), media_type="image/png")

    return app
