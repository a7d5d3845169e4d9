"""The SQLite file that holds a study's settings, trials and votes."""

import json
import random
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from helios.apps.study.design import StudyDesign, Trial
from helios.core.errors import HeliosError
from helios.core.migrations import FORMAT_VERSIONS, check_format_version

type Choice = Literal["left", "right", "both_failed"]

SCHEMA = (
    "CREATE TABLE settings (json TEXT NOT NULL)",
    """CREATE TABLE trials (
        participant TEXT, position INTEGER, task TEXT, criterion TEXT, frame TEXT, left_method TEXT, right_method TEXT,
        choice TEXT, voted_at TEXT, PRIMARY KEY (participant, position)
    )""",
    f"PRAGMA user_version = {FORMAT_VERSIONS['study']}",
)
ADVICE = "choose another --db"
TRIAL_COLUMNS = "task, criterion, frame, left_method, right_method"


class Vote(NamedTuple):
    participant: str
    choice: Choice
    trial: Trial


class StudyDatabase:
    """Each method is one transaction on its own connection, so threads may share the object."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                check_format_version("study", connection.execute("PRAGMA user_version").fetchone()[0], self.path)
                yield connection
        except sqlite3.Error as error:
            raise HeliosError(f"cannot use {self.path} as a study's database: {error}") from None

    def initialize(self, design: StudyDesign) -> None:
        """Create the tables. If they exist, raise `HeliosError` unless they were created for the same `design`."""
        settings, images = design.get_settings(), design.hash_images()
        with self.open_transaction() as connection:
            if not connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
                for statement in SCHEMA:
                    connection.execute(statement)
                connection.execute("INSERT INTO settings VALUES (?)", [json.dumps(settings)])
            stored = json.loads(connection.execute("SELECT json FROM settings").fetchone()[0])
            if changed := [option for option in settings if settings[option] != stored[option]]:
                raise HeliosError(f"{self.path} was started with a different {' and '.join(changed)}: {ADVICE}")
            if "images" not in stored:  # a new study, or one of a release that stored no hashes
                stored["images"] = images
                connection.execute("UPDATE settings SET json = ?", [json.dumps(stored)])
        if changed := [option for option in images if images[option] != stored["images"][option]]:
            raise HeliosError(f"{self.path} was started with other images for {' and '.join(changed)}: {ADVICE}")

    def add_participant(self, design: StudyDesign) -> str:
        """Assign trials to a new participant, and return their unguessable id."""
        participant = secrets.token_hex(16)
        with self.open_transaction() as connection:
            assigned = list(map(Trial._make, connection.execute(f"SELECT {TRIAL_COLUMNS} FROM trials")))
            rows = [(participant, i, *trial) for i, trial in enumerate(design.plan_trials(assigned, random.Random()))]
            connection.executemany("INSERT INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL)", rows)
        return participant

    def get_trials(self, participant: str) -> list[tuple[Choice | None, Trial]]:
        """Return the choice, if any, and the trial at each position. An unknown `participant` has none."""
        query = f"SELECT choice, {TRIAL_COLUMNS} FROM trials WHERE participant = ? ORDER BY position"
        with self.open_transaction() as connection:
            return [(choice, Trial(*row)) for choice, *row in connection.execute(query, [participant])]

    def record_vote(self, participant: str, position: int, choice: Choice) -> None:
        """Store the first vote on a trial. A repeated request changes nothing."""
        query = "UPDATE trials SET choice = ?, voted_at = datetime() WHERE participant = ? AND position = ?"
        with self.open_transaction() as connection:
            connection.execute(f"{query} AND choice IS NULL", [choice, participant, position])

    def read_votes(self) -> list[Vote]:
        query = f"SELECT participant, choice, {TRIAL_COLUMNS} FROM trials WHERE choice IS NOT NULL ORDER BY rowid"
        if not self.path.is_file():
            raise HeliosError(f"no study at {self.path}: pass the --db of helios-study serve")
        with self.open_transaction() as connection:
            return [Vote(participant, choice, Trial(*row)) for participant, choice, *row in connection.execute(query)]
