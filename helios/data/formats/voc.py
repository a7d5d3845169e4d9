"""Pascal VOC: one XML file for each frame. `text.py` handles the lists under `ImageSets/`."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from helios.data.formats.base import INVISIBLE, Box, Format, IndexFile, LabeledObject, Record, Rewrite, Role, Tree


def set_child_text(parent: Element, tag: str, text: str) -> None:
    child = parent.find(tag)
    (SubElement(parent, tag) if child is None else child).text = text


class Voc(Format):
    name, suffixes = "Pascal VOC", (".xml",)

    def get_role(self, image: Path, tree: Tree) -> Role | None:
        if image.parent.parent / "JPEGImages" not in tree.directories:
            return None
        if image.parent.name.startswith("Segmentation"):
            return "label"
        return "frame" if image.parent.name == "JPEGImages" else None

    def parse_object(self, item: Element) -> LabeledObject | None:
        if item.find("bndbox") is None:
            return None
        left, top, right, bottom = (
            float(item.findtext(f"bndbox/{tag}", "")) for tag in ("xmin", "ymin", "xmax", "ymax")
        )
        box = Box(item.findtext("name", "").strip(), left - 1, top - 1, right, bottom)  # pixels are numbered from 1
        return LabeledObject(box, item.findtext("difficult", "").strip() == "1", item.findtext(INVISIBLE) == "1")

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        if b"<annotation" not in file.data or (root := file.xml).tag != "annotation":
            return None
        name = root.findtext("filename", "").strip()
        if file.path.stem in tree.images.by_name:  # loaders pair by stem, so <filename> is often stale
            name = file.path.stem + Path(name).suffix
        return [self.make_record(name, root.findall("object"))]

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return True

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        root, version = file.xml, rewrite.versions[0][0]
        original = tostring(root, "utf-8")
        for tag, text in (("filename", version.path.name), ("path", str(version.path))):
            if root.findtext(tag):
                set_child_text(root, tag, text)
        for item in self.select_invisible(root.findall("object"), version):
            for tag in (INVISIBLE, "difficult") if rewrite.ignore_invisible else (INVISIBLE,):
                set_child_text(item, tag, "1")
        content = tostring(root, "utf-8")
        return file.data if content == original else content
