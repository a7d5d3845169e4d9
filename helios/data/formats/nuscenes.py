"""nuScenes: relational JSON tables, of which `sample_data.json` names the sensors' files."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from helios.core.files import read_json
from helios.core.solar import solar_altitude
from helios.data.formats.base import Format, IndexFile, Record, Rewrite, Role, Tree
from helios.data.lighting import classify_altitude
from helios.media.images import is_image

SAMPLE_DATA = "sample_data.json"
# Each map's south-west corner, from the devkit. A map spans 3 km, over which the sun moves 0.03°.
MAP_ORIGINS = {
    "boston-seaport": (42.336849169438615, -71.05785369873047),
    "singapore-onenorth": (1.2882100868743724, 103.78475189208984),
    "singapore-hollandvillage": (1.2993652317780957, 103.78217697143555),
    "singapore-queenstown": (1.2782562240223188, 103.76741409301758),
}


def read_table_by_token(directory: Path, table: str) -> dict[str, Any]:
    return {row["token"]: row for row in read_json(directory / f"{table}.json")}


def read_sample_logs(directory: Path) -> dict[str, dict[str, Any]]:
    """Return the log record of each sample token in a directory of tables."""
    logs, scenes, samples = (read_table_by_token(directory, table) for table in ("log", "scene", "sample"))
    return {token: logs[scenes[sample["scene_token"]]["log_token"]] for token, sample in samples.items()}


def select_camera_rows(rows: list[dict[str, Any]], tree: Tree) -> list[dict[str, Any]]:
    """Rows whose files were not downloaded, as is usual for sweeps, are not selected and stay as they are."""
    return [row for row in rows if is_image(path := Path(row["filename"])) and path.name in tree.images.by_name]


class NuScenes(Format):
    name, suffixes, can_combine = "nuScenes", (".json",), False

    def get_role(self, image: Path, tree: Tree) -> Role | None:
        roots = (parent.parent for parent in image.parents[:2] if parent.name == "maps")
        return "label" if any(root / "samples" in tree.directories for root in roots) else None

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        if file.path.with_name(SAMPLE_DATA) not in tree.files:
            return None
        if file.path.name != SAMPLE_DATA:
            return [] if file.path.stem in ("ego_pose", "sample_annotation") else None  # large, and name no file
        has_logs = all(file.path.with_stem(table) in tree.files for table in ("log", "scene", "sample"))
        logs = read_sample_logs(file.path.parent) if has_logs else {}

        @cache
        def get_time_of_day(location: str | None, minute: int) -> str | None:
            if not (origin := MAP_ORIGINS.get(location or "")):
                return None
            return classify_altitude(solar_altitude(datetime.fromtimestamp(60 * minute, UTC), *origin))

        records = []
        for row in select_camera_rows(file.json, tree):
            location = logs.get(row["sample_token"], {}).get("location")
            records.append(
                Record(row["filename"], time_of_day=get_time_of_day(location, row["timestamp"] // 60_000_000))
            )
        return records

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        if file.path.name != SAMPLE_DATA:
            return file.data
        rows = {row["token"]: dict(row) for row in file.json}
        for source, versions in zip(select_camera_rows(file.json, rewrite.tree), rewrite.versions, strict=True):
            if versions:
                rows[source["token"]]["filename"] = rewrite.rename(source["filename"], versions[0])
                continue
            row = rows.pop(source["token"])
            for link, opposite in (("prev", "next"), ("next", "prev")):
                if row.get(link) in rows:
                    rows[row[link]][opposite] = row[opposite]
        return file.encode_json(list(rows.values()))
