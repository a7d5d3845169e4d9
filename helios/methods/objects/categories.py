"""Maps the class names of datasets and detectors to the classes of the object stage."""

import re
from collections.abc import Iterable, Mapping
from functools import cache

from helios.core.errors import HeliosError
from helios.methods.objects.crops import AMBER, CLASS_NAMES, GREEN, OFF, PERSON, RED, SIGN, SIGNAL, VEHICLE

IGNORED = "none"  # the target in a class map that leaves a class unlit
CLASS_PATTERNS = {  # searched in this order, in a name's lowercase words
    None: r"\b(bicycle|bike|motorcycle|motorbike|motor|moped|scooter|train|toy|group|ego|plate|cone|pole|frame|back"
    r"|stop line|wheel|tire|door|mirror|window|lane|crossing|crosswalk|(head|tail|brake) ?lights?)\b",
    SIGNAL: r"\b(traffic ?(light|signal)s?|signal|(red|green|yellow|amber) ?light|pedestrian light)\b",
    SIGN: r"\b((traffic|stop|road|street) ?)?signs?\b",
    PERSON: r"\b(person|people|pedestrians?|human|rider|cyclist|bicyclist|motorcyclist|biker)\b",
    VEHICLE: r"\b(cars?|vehicles?|trucks?|bus|buses|vans?|suv|taxi|pickup|lorry|trailer|caravan|minivan|ambulance)\b",
}
STATE_NAMES = {"red": RED, "yellow": AMBER, "amber": AMBER, "green": GREEN, "off": OFF}
STATE_CODES = {"R": RED, "Y": AMBER, "G": GREEN, "NA": OFF, "none": OFF}  # BDD100K's, where no lamp is visible


def split_words(name: str) -> list[str]:
    """Split `name` at punctuation and at camel case, into lowercase words."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@cache
def match_class(category: str) -> int | None:
    """Return the class that a common spelling of `category` belongs to, or None."""
    words = " ".join(split_words(category))
    if re.search(r"\bsigns?$", words):  # a crossing sign, a bus stop sign
        return SIGN
    return next((index for index, pattern in CLASS_PATTERNS.items() if re.search(pattern, words)), None)


def resolve_class(category: str, class_map: Mapping[str, str]) -> int | None:
    """Return the class of `category`: its entry in `class_map`, or else the one that its name matches."""
    return match_class(class_map.get(category, category))


def list_missing_classes(categories: Iterable[str], class_map: Mapping[str, str]) -> list[str]:
    """Return the names of the classes that none of `categories` belongs to, or would belong to without `class_map`."""
    covered = {index for x in categories for index in (resolve_class(x, class_map), match_class(x))}
    return [name for index, name in enumerate(CLASS_NAMES) if index not in covered]


def parse_detected_classes(detect: bool | str | Iterable[str]) -> list[int]:
    """Return the classes that `detect` names. True is all of them."""
    names = [detect] if isinstance(detect, str) else detect if isinstance(detect, Iterable) else CLASS_NAMES * detect
    classes = {name: match_class(str(name)) for name in names}
    if unknown := [name for name, index in classes.items() if index is None]:
        raise HeliosError(f"detect takes {', '.join(CLASS_NAMES)}, not {unknown[0]!r}")
    return sorted({index for index in classes.values() if index is not None})


def parse_state(text: str) -> int | None:
    """Return the one signal state that `text`, a class name or an attribute's value, names."""
    states = {STATE_NAMES[word] for word in split_words(text) if word in STATE_NAMES}
    return states.pop() if len(states) == 1 else STATE_CODES.get(text)


def check_class_map(class_map: Mapping[str, str]) -> dict[str, str]:
    """Return `class_map`, whose values must each name a class, or be `IGNORED`."""
    for category, target in class_map.items():
        if target != IGNORED and match_class(str(target)) is None:
            raise HeliosError(f"cannot map {category} to {target!r}: use {', '.join(CLASS_NAMES)} or {IGNORED}")
    return {str(category): target for category, target in class_map.items()}
