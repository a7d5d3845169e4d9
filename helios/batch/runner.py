"""Execution of a plan by one or several processes, from the start or from where it was interrupted."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from helios.batch.adoption import adopt_entries
from helios.batch.frame_processor import FrameProcessor
from helios.batch.journal import Journal, compute_job_fingerprint
from helios.batch.outputs import DatasetWriter
from helios.batch.ownership import check_outputs
from helios.batch.plan import Job, Plan
from helios.batch.process_group import ProcessGroup
from helios.batch.summary import RELIT, RunSummary
from helios.batch.tasks import group_by_clip, run_jobs
from helios.batch.visibility import InvisibleIndices
from helios.core.files import atomic_write
from helios.core.provenance import reserve_result


def open_journal(plan: Plan, journal: Journal, settings: dict[str, object], stack: ExitStack) -> None:
    """Lock the output directory for the life of `stack`. A plan that is refused leaves no new directory."""
    if not journal.settings_path.exists():
        check_outputs(plan, journal)
    stack.enter_context(journal.acquire_lock())
    journal.load(settings)
    adopt_entries(plan, journal)
    check_outputs(plan, journal)
    journal.save(settings)


def run_plan(
    plan: Plan,
    processor: FrameProcessor,
    settings: dict[str, object],
    group: ProcessGroup,
    on_error: Callable[[str], object],
) -> RunSummary:
    """Write the plan's outputs. `settings` is what the results depend on, which is fixed for an output directory."""
    journal = Journal(plan.output, group.rank, plan.options.prune) if plan.output else None
    journal = journal if journal and (plan.datasets or journal.settings_path.exists()) else None
    jobs, summary = group_by_clip(plan.jobs), plan.summary

    def list_pending() -> list[int]:
        if not journal:
            check_outputs(plan, None)
            return list(range(len(jobs)))
        open_journal(plan, journal, settings, stack)
        states = (journal.get_state(job.output, compute_job_fingerprint(job), job.frame.path)[0] for job in jobs)
        return [index for index, state in enumerate(states) if state == "pending"]

    def reserve(job: Job, invisible: InvisibleIndices) -> AbstractContextManager[Path]:
        if not journal:
            return atomic_write(job.output) if plan.is_single_file else reserve_result(job.output, job.frame.path)
        fingerprint = compute_job_fingerprint(job)
        return journal.reserve(job.output, job.owner, job.frame.path, fingerprint, invisible, is_result=True)

    def finish_run() -> RunSummary:
        for job in pending:
            if job.output in errors:
                summary.add_error(job.frame.path, errors[job.output])
            else:
                summary.set_status(job.frame.path, RELIT)
                summary.outputs.append(job.output)
        if journal:
            journal.load(settings)
            DatasetWriter(plan, journal, str(settings["weights"]), on_error).write(set(pending))
        return summary

    with ExitStack() as stack:
        pending, errors = [jobs[index] for index in group.run_on_main(list_pending)], dict[Path, str]()
        for job, error in run_jobs(jobs, group.get_shard(pending), processor, reserve):
            if error:
                on_error(errors.setdefault(job.output, str(error)))
        errors = {output: message for shard in group.all_gather(errors) for output, message in shard.items()}
        summary.box_counts = sum(group.all_gather(processor.box_counts), Counter())
        return group.run_on_main(finish_run)
