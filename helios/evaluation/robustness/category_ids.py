"""Resolving the `category_id` of COCO results to class names. Tools number the classes in different ways."""

from collections.abc import Collection, Mapping, Sequence

from helios.core.errors import HeliosError, format_truncated_list

type Numbering = dict[str, str]  # class names by `category_id`, as a string


def build_numberings(names: Mapping[int, str], origin: str) -> dict[str, Numbering]:
    """Return `names` numbered from 0, and from 1 as Ultralytics writes them, each under its description."""
    return {
        f"{origin} counted from {first}": {str(index + first): name for index, name in names.items()}
        for first in (0, 1)
        if names
    }


def select_numbering(
    ids: Collection[str],
    numberings: Mapping[str, Numbering],
    overlaps: Sequence[tuple[str, str]],
    class_map: Mapping[str, str],
    is_declared: bool,
) -> Numbering:
    """Return the one of `numberings` that the category `ids` follow, or raise `HeliosError`.

    Args:
        ids: The numeric category ids of all results.
        numberings: The candidates, by description.
        overlaps: For each labeled box that a result overlaps, the result's id and the label's class.
            A numbering is confirmed if it gives most of these results their label's class.
        class_map: Renames the classes of both sides.
        is_declared: Whether the user named the classes, so that a sole candidate needs no confirmation.
    """
    listed = format_truncated_list(sorted(ids, key=int), 10)
    candidates: dict[tuple[str, ...], str] = {}  # numberings that agree on `ids` count as one
    for description, numbering in numberings.items():
        if all(key in numbering for key in ids):
            candidates.setdefault(tuple(numbering[key] for key in ids), description)
    if not candidates:
        tried = f" as {' or as '.join(numberings)}" if numberings else ""
        raise HeliosError(f"cannot read category_id {listed}{tried}: pass the predictor's classes as --classes")

    def is_confirmed(description: str) -> bool:
        pairs = ((numberings[description][key], label) for key, label in overlaps)
        return 2 * sum(class_map.get(a, a) == class_map.get(b, b) for a, b in pairs) > len(overlaps)

    descriptions = list(candidates.values())
    if len(descriptions) == 1 and (is_declared or not overlaps):
        return numberings[descriptions[0]]
    if len(confirmed := list(filter(is_confirmed, descriptions))) == 1:
        return numberings[confirmed[0]]
    raise HeliosError(
        f"the labels do not show that category_id {listed} are {' rather than '.join(confirmed or descriptions)}: "
        "check --classes and --map, or write class names as category_id"
    )
