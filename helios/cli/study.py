"""helios-study"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from helios.cli.command import Port, create_app, parse_assignments, parse_paths, report_user_errors
from helios.core.errors import HeliosError, require_extra

app = create_app()

Database = Annotated[Path, Option(help="The SQLite file of trials and votes.")]
DEFAULT_DATABASE = Path("study.sqlite")
NOTE = "Under each figure: its 95% interval, which needs two participants, and n, in trials."


@app.command("serve")
def serve_study(
    task: Annotated[list[str], Option(metavar="NAME=DIR", help="A task and its reference frames. Repeatable.")],
    method: Annotated[list[str], Option(metavar="NAME=DIR", help="A method and its outputs. Give two or more.")],
    criterion: Annotated[
        list[str] | None, Option(metavar="NAME=QUESTION", help="What participants are asked. Repeatable.")
    ] = None,
    trials: Annotated[int, Option(min=1, max=10_000, help="Trials for each participant.")] = 48,
    db: Database = DEFAULT_DATABASE,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = None,
) -> None:
    """Serve a page on which participants compare two anonymous results. The same command resumes a study."""
    with report_user_errors():
        with require_extra("study"):
            from helios.apps.server import serve
            from helios.apps.study.database import StudyDatabase
            from helios.apps.study.design import load_design
            from helios.apps.study.endpoints import build_study

        criteria = parse_assignments("--criterion", criterion, "NAME=QUESTION")
        design = load_design(parse_paths("--task", task), parse_paths("--method", method), criteria, trials)
        serve(build_study(design, StudyDatabase(db)), port, host)


@app.command("report")
def report_study(
    db: Database = DEFAULT_DATABASE, out: Annotated[Path | None, Option(help="Also write this JSON file.")] = None
) -> None:
    """Print each method's win rate, fail rate and Bradley–Terry score, and who won."""
    with report_user_errors():
        with require_extra("study"):
            from helios.apps.study import analysis
        from helios.apps.study.database import StudyDatabase
        from helios.core.serialization import write_versioned_json
        from helios.evaluation.bootstrap import serialize_results
        from helios.evaluation.tables import print_tables

        if out and out.suffix.lower() != ".json":
            raise HeliosError(f"--out must be a .json file, not {out}")
        if not (votes := StudyDatabase(db).read_votes()):
            raise HeliosError(f"{db} has no votes yet")
        results = analysis.analyze_study(votes, analysis.score_votes)
        verdicts = analysis.analyze_study(votes, analysis.decide_verdict)
        counts = {"participants": len({vote.participant for vote in votes}), "votes": len(votes)}
        if out:
            records = {name: {task: v._asdict() for task, v in tasks.items()} for name, tasks in verdicts.items()}
            write_versioned_json(out, "results", **counts, criteria=serialize_results(results), verdicts=records)
        print_tables(analysis.build_tables(results), [NOTE, *analysis.describe_verdicts(verdicts)])
        echo(", ".join(f"{name}: {count}" for name, count in counts.items()))
