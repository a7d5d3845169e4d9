"""Completion of an output dataset after its frames are relit: index files, copies and the manifest."""

import filecmp
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from helios.batch.index_files import PRUNE_HINT, IndexEncoder, Versions, has_content
from helios.batch.journal import Journal, compute_file_fingerprint, compute_job_fingerprint
from helios.batch.output_manifest import OutputManifest
from helios.batch.ownership import find_stale_outputs, remove_files
from helios.batch.plan import Job, OutputDataset, Plan
from helios.batch.summary import COPIED, FAILED, LEFT_OUT, RELIT, raise_if_disk_full
from helios.batch.visibility import InvisibleIndices
from helios.core.errors import HeliosError, format_truncated_list
from helios.core.files import hash_values, wrap_write_errors
from helios.core.progress import track_progress
from helios.data.formats.base import Version
from helios.data.lighting import estimate_altitude
from helios.media.images import is_image, load_image
from helios.media.video import is_video


@dataclass
class DatasetWriter:
    plan: Plan
    journal: Journal
    weights_sha256: str
    on_error: Callable[[str], object]
    edited: list[Path] = field(default_factory=list)
    invisible: dict[Job, InvisibleIndices] = field(default_factory=dict)  # for each job that has a result

    def add_error(self, source: Path | None, error: HeliosError) -> None:
        self.on_error(message := str(raise_if_disk_full(error)))
        self.plan.summary.errors.append(message)
        self.plan.summary.files |= {source: FAILED} if source else {}

    def check_state(self, path: Path, fingerprint: str, source: Path | None = None) -> tuple[bool, Any]:
        """Return whether `path` must be written, and its entry's details. Raise if the existing file must be kept."""
        state, details = self.journal.get_state(path, fingerprint, source)
        if state == "stale":
            raise HeliosError(f"{path} is kept, because {source} is not the file it was made from: {PRUNE_HINT}")
        if state == "conflict":
            raise HeliosError(f"{path} was edited, so it is kept, but it is out of date: move it to get a new one")
        self.edited += [path] if state == "edited" else []
        return state == "pending", details

    def write_content(self, path: Path, owner: Path, source: Path, content: bytes) -> None:
        if not has_content(path, content) and self.check_state(path, fingerprint := hash_values(content))[0]:
            with wrap_write_errors(path), self.journal.reserve(path, owner, source, fingerprint) as temporary_path:
                temporary_path.write_bytes(content)

    def copy_file(
        self, version: Version, owner: Path, is_protected: bool, measure: Callable[[], Any] = lambda: None
    ) -> Any:
        """Copy a file, by reflink where the filesystem has them. Return the result of `measure`, which is recorded.

        If `is_protected`, an earlier copy with other content is replaced only under `--prune`.
        """
        try:
            version.source.open("rb").close()
            fingerprint = compute_file_fingerprint(version.source)
        except OSError as error:
            raise HeliosError(f"{version.source}: {error.strerror}") from None
        is_foreign = version.path.is_file() and not self.journal.find_entry(version.path)
        if is_foreign and filecmp.cmp(version.source, version.path, shallow=False):
            return measure()
        is_pending, details = self.check_state(version.path, fingerprint, version.source if is_protected else None)
        if is_pending:
            reservation = self.journal.reserve(version.path, owner, version.source, fingerprint, details := measure())
            with wrap_write_errors(version.path), reservation as temporary_path:
                shutil.copyfile(version.source, temporary_path)
        return details

    def copy_frames(self, target: OutputDataset, versions: Versions) -> dict[Path, float]:
        """Copy the sources of a combined set, and return their altitudes. A failed copy is removed from `versions`."""
        altitudes, frames = {}, target.source.dataset.frames.values()
        for frame in track_progress(frames, "copying frames", len(frames)):

            def measure_altitude(path: Path = frame.path, time_of_day: str | None = frame.time_of_day) -> float | None:
                if path in target.source.altitudes or not is_image(path):
                    return None
                return round(estimate_altitude(time_of_day, load_image(path).oriented_rgb, path.name), 2)

            try:
                if self.plan.summary.files.get(frame.path) != FAILED:
                    estimate = self.copy_file(versions[frame.path][0], target.source.path, True, measure_altitude)
                    altitudes[frame.path] = target.source.altitudes.get(frame.path, estimate)
                    self.plan.summary.set_status(frame.path, COPIED)
            except HeliosError as error:
                self.add_error(frame.path, error)
            if frame.path not in altitudes:
                del versions[frame.path][0]
        return altitudes

    def write_sidecars(self, target: OutputDataset, versions: Versions) -> None:
        dataset, owner = target.source.dataset, self.journal.get_name(target.source.path)
        files = [path for path in self.journal.list_files() if path.is_relative_to(target.directory)]
        encoder = IndexEncoder(self.plan, target, versions, self.invisible, files)
        # If frames have disappeared from the input, its shared files may belong to another recording too.
        has_lost_frames = any(
            (is_image(path) or is_video(path)) and self.journal.entries[self.journal.get_name(path)][-1].owner == owner
            for path in encoder.earlier_files
        )
        for path, parsed in track_progress(dataset.sidecars.items(), "copying", len(dataset.sidecars)):
            is_left_out = all(self.plan.summary.files.get(owner) == LEFT_OUT for owner in dataset.owners.get(path, ()))
            status = LEFT_OUT if is_left_out else "left out as labels of failed images"
            try:
                for version in versions[path]:
                    if parsed:
                        self.write_content(version.path, target.source.path, path, encoder.encode_file(parsed, version))
                    else:
                        self.copy_file(
                            version, target.source.path, has_lost_frames and len(dataset.owners.get(path, ())) != 1
                        )
                self.plan.summary.set_status(path, COPIED if versions[path] else status)
            except HeliosError as error:
                self.add_error(path, error)

    def collect_results(self, attempted: set[Job]) -> None:
        """Find the jobs that have a result, from this run or an earlier one."""
        summary = self.plan.summary
        for job in self.plan.jobs:
            try:
                is_pending, invisible = self.check_state(job.output, compute_job_fingerprint(job), job.frame.path)
            except HeliosError as error:
                self.add_error(job.frame.path, error)
                continue
            if not is_pending:
                self.invisible[job] = invisible or []
                summary.set_status(job.frame.path, RELIT)
                summary.resumed_count += job not in attempted
                summary.invisible_count += max(map(len, self.invisible[job]), default=0)

    def write(self, attempted: set[Job]) -> None:
        """Complete every dataset of the plan, and add to its summary. `attempted` are this run's jobs."""
        self.collect_results(attempted)
        stale = self.plan.summary.stale = find_stale_outputs(self.plan, self.journal)
        remove_files(stale if self.journal.prune else ())
        manifest = OutputManifest(self.journal.root, self.plan, self.weights_sha256, self.invisible)
        for target in self.plan.datasets:
            versions = target.list_frame_versions([job for job in target.jobs if job in self.invisible])
            altitudes = self.copy_frames(target, versions) if target.is_combined else {}
            versions |= target.list_sidecar_versions(versions)
            self.write_sidecars(target, versions)
            manifest.add_dataset(target, versions, altitudes)
        try:
            self.write_content(manifest.path, self.journal.root, self.journal.root, manifest.encode())
        except HeliosError as error:
            self.add_error(None, error)
        for paths, note in (
            (
                stale,
                "removed {} stale outputs" if self.journal.prune else "kept {} stale outputs (--prune deletes them)",
            ),
            (self.edited, "kept {} edited files"),
        ):
            self.plan.summary.notes += (
                [f"{note.format(len(paths))}: {format_truncated_list(paths, 1)}"] if paths else []
            )
