"""The videos and tracks of COCO's extensions for tracking, as MMTracking, ByteTrack, TAO and CVAT write them."""

import re
from typing import Any

from helios.data.formats.base import Rewrite, Version

TABLE_BY_KEY = {"video_id": "videos", "track_id": "tracks", "instance_id": "tracks"}


def prefix_video_name(name: str, version: Version) -> str:
    return re.sub(r"[^/]+$", lambda match: f"{version.prefix}{match[0]}", name)


class TrackRenamer:
    """Gives the relit versions in `content` their own videos and tracks."""

    def __init__(self, content: dict[str, Any], rewrite: Rewrite) -> None:
        self.tables = {name: content[name] for name in ("videos", "tracks") if content.get(name)}
        items = [*content["images"], *(content.get("annotations") or [])]
        items += [item["attributes"] for item in items if isinstance(item.get("attributes"), dict)]
        ids = [item.get(key) for item in items for key in TABLE_BY_KEY]
        self.derive_id = rewrite.make_id_mapper(ids + [row["id"] for rows in self.tables.values() for row in rows])
        self.used: dict[tuple[str, object], dict[str | None, Version]] = {}  # by table and id, then by prefix

    def rename(self, item: dict[str, Any], version: Version) -> None:
        """Change the references of an image, an annotation or a track to those of `version`."""
        for key in item.keys() & TABLE_BY_KEY:
            self.used.setdefault((TABLE_BY_KEY[key], item[key]), {})[version.prefix] = version
            item[key] = self.derive_id(item[key], version)
        if isinstance(item.get("video"), str):
            item["video"] = prefix_video_name(item["video"], version)
        if isinstance(item.get("attributes"), dict):
            item["attributes"] = dict(item["attributes"])
            self.rename(item["attributes"], version)

    def extend_tables(self) -> dict[str, list[dict[str, Any]]]:
        """Return the tables of videos and tracks, with a row for each new id that `rename` has given."""
        tables = {name: list(rows) for name, rows in self.tables.items()}
        for name, rows in self.tables.items():
            for row in rows:
                for version in list(self.used.get((name, row["id"]), {}).values()):
                    tables[name].append(copy := row | {"id": self.derive_id(row["id"], version)})
                    copy |= {
                        key: prefix_video_name(str(row[key]), version) for key in ("name", "file_name") if key in row
                    }
                    self.rename(copy, version)
        return tables
