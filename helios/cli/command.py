"""Options and error handling shared by the commands."""

import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from helios.core.errors import HeliosError

Model = Annotated[str, typer.Option(help="A training run, a model directory or a hub name.")]
Lights = Annotated[float, typer.Option(min=0, max=1, help="How much artificial light is added after sunset.")]
Headlamps = Annotated[bool, typer.Option(help="Light the road ahead at night. Off for side and rear cameras.")]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")]
Steps = Annotated[int | None, typer.Option(help="Sampling steps. Default: the model's own.")]
Port = Annotated[int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 7860.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Seeds sampling with more than one step.")]
Views = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Select a scene's views by name. Repeatable.")]
Sample = Annotated[str | None, typer.Option(help="The token of a nuScenes sample, or the id of a KITTI frame.")]


class Utf8App(typer.Typer):
    """Writes UTF-8. A redirected stream defaults to the locale's code page, which may lack ↑ or a file's name."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().__call__(*args, **kwargs)


def create_app() -> typer.Typer:
    return Utf8App(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def parse_assignments(option: str, values: list[str] | None, metavar: str, allow_empty: bool = False) -> dict[str, str]:
    """Parse the NAME=VALUE arguments of a repeatable `option`."""
    assignments: dict[str, str] = {}
    for argument in values or []:
        name, separator, value = argument.partition("=")
        if not (name and separator and (value or allow_empty)) or name in assignments:
            raise HeliosError(f"{option} takes {metavar}, each name once, not {argument!r}")
        assignments[name] = value
    return assignments


def parse_paths(option: str, values: list[str] | None, metavar: str = "NAME=DIR") -> dict[str, Path]:
    return {name: Path(value).expanduser() for name, value in parse_assignments(option, values, metavar).items()}


def print_error(error: object) -> None:
    typer.echo(f"error: {error}", err=True)


@contextmanager
def report_user_errors() -> Iterator[None]:
    """Print a `HeliosError` or `OSError` as one line, without a traceback, and exit with status 1."""
    try:
        yield
    except (HeliosError, OSError) as error:
        print_error(error)
        raise typer.Exit(1) from None


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable garbage collection, which would repeatedly scan the million objects that importing torch creates."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with unfreeze, moves them to the oldest generation without a scan
        gc.unfreeze()
        gc.enable()
