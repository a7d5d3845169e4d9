"""Matching of journal entries to their inputs, after an input has moved or an earlier release wrote the journal."""

from collections.abc import Iterator

from helios.batch.journal import Entry, Journal, compute_job_fingerprint
from helios.batch.plan import Job, OutputDataset, Plan
from helios.core.files import hash_file
from helios.core.migrations import FORMATS_SINCE_JOURNAL_3
from helios.data.references import make_absolute
from helios.media.images import has_helios_tag
from helios.media.video import has_helios_comment, is_video


def adopt_results(job: Job, journal: Journal) -> Iterator[str]:
    """Give the entries of `job` to its owner if they have none that exists, and yield their former owners."""
    owner, entries = journal.get_name(job.owner), journal.entries[name := journal.get_name(job.output)]
    has_tag = has_helios_comment if is_video(job.output) else has_helios_tag
    if journal.is_migrated and not entries and job.output.exists() and has_tag(job.output):
        entries.append(Entry(name, owner, "", "", job.output.stat().st_size, None, None, None))  # killed unlogged
    for index, entry in enumerate(entries):
        if entry.owner and (journal.root / entry.owner).exists():
            continue
        # Version 1 hashed no camera, and no boxes of the formats that it did not read.
        boxed, unboxed = compute_job_fingerprint(job, None, False), compute_job_fingerprint(job, [], False)
        is_same_path = entry.source == journal.get_name(job.frame.path)
        if entry.fingerprint in (boxed, unboxed, compute_job_fingerprint(job)) or is_same_path:
            yield entry.owner
            fingerprint = boxed if entry.fingerprint == unboxed else entry.fingerprint
            entries[index] = entry._replace(owner=owner, fingerprint=fingerprint)


def adopt_dataset(targets: list[OutputDataset], journal: Journal) -> None:
    """Give one input, whose outputs are `targets`, the entries that name its former path or no owner."""
    source = targets[0].source
    has_results = any(entry.fingerprint for entries in journal.entries.values() for entry in entries)
    former_owners = {owner for target in targets for job in target.jobs for owner in adopt_results(job, journal)}
    dataset = source.dataset
    sidecars = () if has_results and "" not in former_owners else dataset.tree.files.keys() - dataset.frames
    sidecar_names = {journal.get_name(target.relocate(path)) for target in targets for path in sidecars}

    def is_adopted(entry: Entry) -> bool:
        if entry.owner:
            return entry.owner in former_owners and not (journal.root / entry.source).exists()
        is_under_root = entry.source and make_absolute(journal.root / entry.source).is_relative_to(source.path)
        return bool(is_under_root) or (not entry.fingerprint and entry.name in sidecar_names)

    owner = journal.get_name(source.path)
    for entries in journal.entries.values():
        entries[:] = [entry._replace(owner=owner) if is_adopted(entry) else entry for entry in entries]


def add_source_hash(job: Job, journal: Journal) -> None:
    """Complete the entries of `job` from versions 1 and 2, if their fingerprint shows that its source is unchanged."""
    for index, entry in enumerate(entries := journal.entries[journal.get_name(job.output)]):
        if entry.source_sha256 is None and job.frame.path.is_file():
            older = [label for label in job.frame.labels if label[0].format.name not in FORMATS_SINCE_JOURNAL_3]
            variants = ((labels, with_camera) for labels in (None, older, []) for with_camera in (True, False))
            if entry.fingerprint in (compute_job_fingerprint(job, *variant) for variant in variants):
                entries[index] = entry._replace(source_sha256=hash_file(job.frame.path))


def adopt_entries(plan: Plan, journal: Journal) -> None:
    for source in dict.fromkeys(target.source for target in plan.datasets):
        adopt_dataset([target for target in plan.datasets if target.source is source], journal)
    for job in plan.jobs:
        add_source_hash(job, journal)
