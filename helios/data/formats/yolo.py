"""YOLO: a text file of boxes, segments or poses for each frame, and Ultralytics' or Darknet's config file."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from helios.core.files import make_relative_path
from helios.data.formats.base import Box, Format, IndexFile, LabeledObject, Record, Rewrite, Tree, enclose_points
from helios.data.splits import Split
from helios.media.images import is_image

SPLIT_KEYS = ("train", "val", "validation", "test", "minival")
DARKNET_PATH = re.compile(r"^([ \t]*(train|valid|test|names)[ \t]*=[ \t]*)(.*\S)", re.M)
OBJECT_LINE = re.compile(r"\s*\d+(\.0*)?(\s+[-+.\deE]+){4,}\s*")


class ClassFile(NamedTuple):
    names: dict[str, str]  # by class id
    has_keypoints: bool = False


@lru_cache(16)
def parse_class_file(text: str, suffix: str) -> ClassFile:
    if suffix not in Ultralytics.suffixes:
        return ClassFile({str(index): name.strip() for index, name in enumerate(text.strip().splitlines())})
    config = parse_yaml(text)
    names = config.get("names") or []
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return ClassFile({str(index): str(name) for index, name in pairs}, "kpt_shape" in config)


def read_class_file(path: Path) -> ClassFile:
    """Read the classes of an Ultralytics YAML file, or of a text file with one name on each line."""
    return parse_class_file(IndexFile(path).text, path.suffix.lower())


def find_class_file(image: Path, labels: Path, tree: Tree) -> Path | None:
    """Return the file that names the classes in `labels`, the label file of `image`."""
    configured = (tree.class_files[path] for path in (image, *image.parents) if path in tree.class_files)
    conventional = (directory / name for directory in labels.parents for name in ("classes.txt", "obj.names"))
    return next(configured, None) or next((path for path in conventional if path in tree.files), None)


def parse_yaml(text: str) -> dict[str, Any]:
    try:
        config = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {error}") from None
    return config if isinstance(config, dict) else {}


def locate_split(name: str, base: Path, tree: Tree) -> Path | None:
    """Return the path that a config file names. One outside the tree would keep the output on source pixels."""
    if (path := tree.locate(name, base)) is None and (outside := (base / name).resolve()).exists():
        if not outside.is_relative_to(tree.root.resolve()):
            raise ValueError(f"{name} is outside {tree.root}: relight a directory that holds both")
        return tree.root / outside.relative_to(tree.root.resolve())
    return path


def list_split_frames(split: Path | None, tree: Tree) -> list[Path]:
    """Return the images in a split's directory, or those that its list names."""
    if split is None or split not in tree.files or is_image(split):
        return [image for image in tree.images.images if split and image.is_relative_to(split)]
    matches = tree.images.find_all([(line.strip(), "") for line in IndexFile(split).text.splitlines()], split)
    return [match.images[0] for match in matches if len(match.images) == 1]


def assign_splits(paths: Iterable[tuple[str, Path | None]], tree: Tree) -> dict[Path, Split]:
    """Return the split of each frame in a config file's (key, path) pairs. One that is in several is in `train`."""
    splits: dict[Path, Split] = {}
    for key, path in paths:
        for frame in list_split_frames(path, tree):
            splits[frame] = "train" if key == "train" else splits.get(frame, "val")
    return splits


class YoloLabels(Format):
    name, suffixes, coordinates = "YOLO", (".txt",), "normalized"

    def parse_object(self, item: tuple[str, bool]) -> LabeledObject | None:
        line, has_keypoints = item
        if not (values := list(map(float, line.split()))):
            return None
        category, values = str(int(values[0])), values[1:]
        if len(values) >= 6 and len(values) % 2 == 0 and not has_keypoints:
            box = enclose_points(category, zip(values[::2], values[1::2], strict=True))
        else:
            x, y, width, height = values[:4]
            box = Box(category, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        if not -0.5 <= box.left <= box.right <= 1.5:
            raise ValueError("its coordinates are not fractions of the image")
        return LabeledObject(box)

    def list_items(self, file: IndexFile, image: Path, tree: Tree) -> list[tuple[str, bool]]:
        class_file = find_class_file(image, file.path, tree)
        has_keypoints = bool(class_file and read_class_file(class_file).has_keypoints)
        return [(line, has_keypoints) for line in file.text.splitlines(keepends=True)]

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        lines = file.text.strip().splitlines()
        if (lines and not OBJECT_LINE.fullmatch(lines[0])) or not (
            images := tree.images.find(file.path.stem, file.path).images
        ):
            return None
        record = self.make_record(file.path.stem, self.list_items(file, images[0], tree))
        return [record] if record.objects or not lines else None

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return True

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        if not rewrite.ignore_invisible:  # the format has no flags
            return file.data
        version = rewrite.versions[0][0]
        items = self.list_items(file, version.source, rewrite.tree)
        invisible = set(self.select_invisible(items, version))
        return file.encode_text("".join(item[0] for item in items if item not in invisible))


class Ultralytics(Format):
    name, suffixes = "Ultralytics", (".yaml", ".yml")

    def iter_splits(self, config: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
        for key in SPLIT_KEYS:
            if value := config.get(key):
                yield key, value if isinstance(value, list) else [value]

    def locate_base(self, config: dict[str, Any], path: Path, tree: Tree) -> Path:
        """Return the directory that the splits are relative to."""
        name = str(config.get("path") or ".")
        for base in (tree.locate(name, path.parent), path.parent, tree.root):
            if base and any(tree.locate(split, base) for _, names in self.iter_splits(config) for split in names):
                return base
        return path.parent / name

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        if not all(
            re.search(rf"(^|\r)[\"']?({keys})[\"']?\s*:", file.text, re.M) for keys in ("train|val", "names|nc")
        ):
            return None
        config = parse_yaml(file.text)
        names = [(key, name) for key, names in self.iter_splits(config) for name in names if isinstance(name, str)]
        if not names:
            return None
        base = self.locate_base(config, file.path, tree)
        frames = assign_splits(((key, locate_split(name, base, tree)) for key, name in names), tree)
        tree.class_files.update(dict.fromkeys(frames, file.path))
        return [Record(str(frame), split=split) for frame, split in frames.items()]

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        source = parse_yaml(file.text)
        # Without `path`, splits are relative to this file. `download` would fetch the source images.
        config = {key: value for key, value in source.items() if key not in ("path", "download")}
        base = self.locate_base(source, file.path, rewrite.tree)
        for key, names in self.iter_splits(source):
            paths = [(name, locate_split(name, base, rewrite.tree)) for name in names]
            names = [make_relative_path(path, file.path.parent) if path else name for name, path in paths]
            config[key] = names if isinstance(source[key], list) else names[0]
        return file.data if config == source else yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()


class Darknet(Format):
    name, suffixes = "Darknet", (".data",)

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        paths = {key: locate_split(name, file.path.parent, tree) for _, key, name in DARKNET_PATH.findall(file.text)}
        if not paths:
            return None
        class_file = paths.pop("names", None)
        frames = assign_splits(paths.items(), tree)
        tree.class_files.update(dict.fromkeys(frames, class_file) if class_file else {})
        return [Record(str(frame), split=split) for frame, split in frames.items()]

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        def replace_path(match: re.Match[str]) -> str:
            path = locate_split(match[3], file.path.parent, rewrite.tree)
            is_unchanged = path and make_relative_path(path, file.path.parent) == match[3]
            return match[0] if is_unchanged or not path else f"{match[1]}{rewrite.relocate(path)}"

        return file.encode_text(DARKNET_PATH.sub(replace_path, file.text))
