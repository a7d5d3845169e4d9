"""Keyword and type checks for public calls, with errors that name the call."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import wraps
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from helios.core.errors import HeliosError, format_suggestion


class ArgumentType(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def allow_none(self) -> "ArgumentType":
        return ArgumentType(self.description, lambda value: value is None or self.accepts(value))


def is_array(value: Any) -> bool:
    """Whether `value` is a NumPy array or a tensor. This does not import torch."""
    return hasattr(value, "__dlpack__")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) or (is_array(value) and value.ndim == 0)


def is_numeric(value: Any) -> bool:
    """Whether `value` is a number, an array, or a sequence of those."""
    if isinstance(value, list | tuple | range):
        return all(map(is_numeric, value))
    return is_number(value) or hasattr(value, "tolist")


def is_image_input(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_image_input, value))
    return isinstance(value, Image.Image | str | PathLike) or is_array(value)


BOOLEAN = ArgumentType("True or False", lambda value: isinstance(value, int | np.bool_))
INTEGER = ArgumentType("an integer", lambda value: isinstance(value, Integral))
NUMBER = ArgumentType("a number", is_number)
IMAGES = ArgumentType("a path, a PIL image, an array, a tensor or a list of them", is_image_input)


def check_arguments[F: Callable[..., Any]](
    types: Mapping[str, ArgumentType], extra_keywords: Iterable[str] = ()
) -> Callable[[F], F]:
    """Return a decorator that raises `HeliosError` for an unknown keyword, a missing argument or a wrong type.

    Args:
        types: The type of each parameter that is checked, by name.
        extra_keywords: The keywords that the function's `**` parameter takes.
    """

    def decorate(function: Any) -> Any:
        signature, call_name = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
        keywords = [name for name, x in signature.parameters.items() if x.kind != x.VAR_KEYWORD] + [*extra_keywords]

        @wraps(function)
        def call_checked(*args: Any, **kwargs: Any) -> Any:
            for name in kwargs:
                if name not in keywords:
                    suggestion = format_suggestion(get_close_matches(name, keywords))
                    raise HeliosError(f"{call_name}(): unknown keyword {name}{suggestion}")
            try:
                arguments = signature.bind(*args, **kwargs).arguments | kwargs
            except TypeError as error:
                raise HeliosError(f"{call_name}(): {error}") from None
            for name, value in arguments.items():
                if name in types and not types[name].accepts(value):
                    actual = f"{type(value).__name__} {' '.join(reprlib.repr(value).split())}"
                    raise HeliosError(f"{call_name}(): {name} must be {types[name].description}, not {actual}")
            return function(*args, **kwargs)

        return call_checked

    return decorate
