"""Text files that name images: lists, tables, JSON Lines, `ImageSets/` ids, and files of no known format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from helios.data.formats.base import Format, IndexFile, Record, Rewrite, Tree, Version
from helios.data.references import split_reference
from helios.data.splits import HELD_OUT_WORD, Split, parse_split
from helios.media.images import SUFFIXES

EXTENSION = re.compile(rf"({'|'.join(map(re.escape, sorted(SUFFIXES)))})(?![\w.])", re.I)
FIELD = re.compile(r"[^\"',;|<>=\t\r\n]+")
HELD_OUT_CELL = re.compile(rf"(^|[,;|\t\"])({HELD_OUT_WORD})([,;|\t\"](?!:)|\s*$)", re.I)  # `train` is also a class
LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".jsonl", ".ndjson", ".odgt")
CONFIG_SUFFIXES = (".json", ".xml", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".py", ".sh")


def iter_image_names(line: str, tree: Tree) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each name of an image of `tree` in `line`. A name may contain spaces."""
    if not EXTENSION.search(line):
        return
    for field in FIELD.finditer(line):
        offset = field.start()
        for extension in EXTENSION.finditer(line, offset, field.end()):
            words = [word.start() for word in re.compile(r"\S+").finditer(line, offset, extension.end())]
            offset = extension.end()
            for start in words:
                if split_reference(line[start:offset])[-1] in tree.images.by_name:
                    yield start, offset
                    break


def join_lines(lines: list[str]) -> str:
    """Concatenate `lines`, terminating any but the last that has no line ending."""
    return "".join([line if line.endswith(("\n", "\r")) else f"{line}\n" for line in lines[:-1]] + lines[-1:])


class Text(Format):
    """In a list, a line is written once for each version of its images. In other files only the names change."""

    name, names_frames, allows_ties = "text", False, True
    suffixes: ClassVar[tuple[str, ...]] = LIST_SUFFIXES + CONFIG_SUFFIXES

    def find_spans(self, line: str, tree: Tree, is_list: bool) -> list[tuple[int, int]]:
        """In a list, a line that is only a path counts even if its image is missing, so that it is dropped."""
        if is_list and (name := re.fullmatch(r"\s*([^\s\"',;#<]+)\s*", line)) and len(EXTENSION.findall(line)) == 1:
            return [name.span(1)] if Path(name[1]).suffix.lower() in SUFFIXES else []
        return list(iter_image_names(line, tree))

    def has_entries(self, file: IndexFile) -> bool:
        suffix = file.path.suffix.lower()
        return suffix in LIST_SUFFIXES or (suffix == ".json" and file.json is None)

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        records, is_list = [], self.has_entries(file)
        for line in file.text.splitlines(keepends=True):
            split: Split | None = "val" if is_list and HELD_OUT_CELL.search(line) else None
            records += [Record(line[start:end], split=split) for start, end in self.find_spans(line, tree, is_list)]
        return records if records or tree.root_pattern.search(file.text) else None

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return {Path(split_reference(record.name)[-1]).stem for record in records} == {file.path.stem}

    def replace_names(self, line: str, names: list[tuple[tuple[int, int], Version | None]], rewrite: Rewrite) -> str:
        pieces, position, root = [], 0, rewrite.tree.root_pattern
        for (start, end), version in [*names, ((len(line), len(line)), None)]:
            pieces.append(root.sub(lambda _: str(rewrite.output_root), line[position:start]))
            pieces.append(rewrite.rename(line[start:end], version) if version else line[start:end])
            position = end
        return "".join(pieces)

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        lines, remaining, is_list = [], iter(rewrite.versions), self.has_entries(file)
        for line in file.text.splitlines(keepends=True):
            spans = self.find_spans(line, rewrite.tree, is_list)
            choices = [{version.prefix: version for version in next(remaining)} for _ in spans]
            prefixes = list(dict.fromkeys(prefix for choice in choices for prefix in choice if prefix is not None)) or [
                ""
            ]
            for prefix in prefixes if is_list else prefixes[:1]:
                versions = [choice.get(prefix, choice.get(None)) for choice in choices]
                if all(versions) or not is_list:
                    lines.append(self.replace_names(line, list(zip(spans, versions, strict=True)), rewrite))
        return file.encode_text(join_lines(lines) if is_list else "".join(lines))

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        if not self.has_entries(previous):
            return super().merge(file, previous, is_kept, tree)
        lines, present, remaining = file.text.splitlines(keepends=True), set(file.text.splitlines()), iter(is_kept)
        for index, line in enumerate(previous.text.splitlines(keepends=True)):
            flags = [next(remaining) for _ in self.find_spans(line, tree, True)]
            is_new = line.rstrip("\r\n") not in present
            if is_new and not (index or flags) and file.path.suffix.lower() in (".csv", ".tsv"):
                raise ValueError("its header has changed")
            if is_new and any(flags):
                lines.append(line)
        return file.encode_text(join_lines(lines))


class ImageSet(Text):
    """Pascal VOC's and KITTI's splits, in which each line starts with a frame's stem."""

    name, suffixes, names_frames = "image set", (".txt",), True

    def find_spans(self, line: str, tree: Tree, is_list: bool) -> list[tuple[int, int]]:
        name = re.match(r"\s*(.*?\S)(\s+-?\d{1,2}){0,2}\s*$", line)
        return [name.span(1)] if name else []

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        if "ImageSets" not in file.path.parts[-3:] or EXTENSION.search(file.text):
            return None
        records = super().read(file, tree)
        for record in records or []:
            record.subset = "testing" if file.path.stem == "test" else "training"
            record.split = parse_split(file.path.stem.rpartition("_")[2])  # VOC has a class named `train`
        return records

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return False
