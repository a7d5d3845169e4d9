"""The manifest of an output directory."""

from pathlib import Path

from helios.batch.plan import Job, OutputDataset, Plan
from helios.batch.visibility import InvisibleIndices
from helios.data.dataset import Frame
from helios.data.formats.base import Version
from helios.data.lighting import TIME_OF_DAY_KEYS, TIME_OF_DAY_TO_BDD, classify_altitude
from helios.data.manifest import ESTIMATED, MANIFEST_NAME, RELIT, format_manifest
from helios.data.references import make_absolute
from helios.data.table import Cell, parse_path, read_header, read_table
from helios.media.video import is_video

FIRST_COLUMNS = ("image", "altitude", "altitude_source", "sequence", "split", "labels")
PROVENANCE_COLUMNS = ("source", "weights", "invisible")

type Row = dict[str, Cell]


class OutputManifest:
    """One row for each result and each row of its source. `invisible` has a key for each job with a result."""

    def __init__(
        self, directory: Path, plan: Plan, weights_sha256: str, invisible: dict[Job, InvisibleIndices]
    ) -> None:
        self.path, self.plan, self.weights_sha256, self.invisible = (
            directory / MANIFEST_NAME,
            plan,
            weights_sha256,
            invisible,
        )
        self.header = {name: spelling for target in plan.datasets for name, spelling in target.source.header.items()}
        user_columns = {
            name
            for source in {target.source for target in plan.datasets}
            if not any(row.get("altitude_source") == RELIT for rows in source.rows.values() for row in rows)
            for name in source.header
        }
        self.provenance_columns = [
            f"relit_{name}" if name in user_columns or f"relit_{name}" in self.header else name
            for name in PROVENANCE_COLUMNS
        ]
        self.rows: list[Row] = []
        for job in plan.jobs:
            if job.owner == job.frame.path and job in invisible and not is_video(job.output):
                self.rows.append(self.make_result_row(job, {}))

    def make_row(self, frame: Frame, cells: Row, image: Path, provenance: tuple[Cell, ...]) -> Row:
        columns = dict(zip(self.provenance_columns, (frame.path, *provenance), strict=True))
        return {"split": frame.split} | cells | columns | {"image": image, "sequence": frame.sequence}

    def make_result_row(self, job: Job, cells: Row) -> Row:
        invisible_count = max(map(len, self.invisible[job]), default=0)
        row = self.make_row(job.frame, cells, job.output, (self.weights_sha256, invisible_count))
        row |= {f"source_{name}": row.pop(name) for name in ("altitude", "time") if name in row}
        row |= dict.fromkeys(row.keys() & TIME_OF_DAY_KEYS, TIME_OF_DAY_TO_BDD[classify_altitude(job.sun.first)])
        return row | {"altitude": job.sun.first, "altitude_source": RELIT}

    def add_dataset(
        self, target: OutputDataset, versions: dict[Path, list[Version]], altitudes: dict[Path, float]
    ) -> None:
        """Add the results of `target`, and the copied frames, which are those in `altitudes`."""

        def relocate(cell: Cell, prefix: str) -> Cell:
            if not isinstance(cell, Path):
                return cell
            return next((version.path for version in versions.get(cell, ()) if version.prefix in (prefix, None)), None)

        def list_cells(frame: Frame, prefix: str) -> list[Row]:
            found: Row = {"labels": frame.label_file}
            found |= {"class_names": frame.class_names} if frame.class_names else {}
            rows = [
                row | {name: cell for name, cell in found.items() if not row.get(name)}
                for row in target.source.rows.get(frame.path, [{}])
            ]
            return (
                []
                if is_video(frame.path)
                else [{name: relocate(cell, prefix) for name, cell in row.items()} for row in rows]
            )

        for path, altitude in altitudes.items():
            frame = target.source.dataset.frames[path]
            for cells in list_cells(frame, ""):
                origin = cells.get("altitude_source") if path in target.source.altitudes else ESTIMATED
                row = self.make_row(frame, cells, target.relocate(path), (None, None))
                self.rows.append(row | {"altitude": round(altitude, 2), "altitude_source": origin})
        for job in filter(self.invisible.__contains__, target.jobs):
            self.rows += [self.make_result_row(job, cells) for cells in list_cells(job.frame, job.prefix)]

    def encode(self) -> bytes:
        """Return the table, with the existing one's rows for any other images that still exist."""
        rows: list[Row] = []
        if self.path.exists():
            current = {make_absolute(str(row["image"])) for row in self.rows}
            for _, row in read_table(self.path, ("image",)):
                if (image := make_absolute(parse_path(row, "image", self.path))) not in current and image.exists():
                    rows.append(dict(row))
            self.header = read_header(self.path, ("image",)) | self.header
        return format_manifest(self.path, (*FIRST_COLUMNS, *self.provenance_columns), rows + self.rows, self.header)
