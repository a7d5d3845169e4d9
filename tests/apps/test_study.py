import io
import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_single_line_error, has_horizontal_overflow, invoke_cli, run_server
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect

from helios.apps.study.analysis import score_votes
from helios.apps.study.database import StudyDatabase, Vote
from helios.apps.study.design import Trial, load_design
from helios.apps.study.endpoints import build_study
from helios.cli.study import app

LEVELS = {"alpha": 200, "bravo": 130, "charlie": 60}  # each method's outputs have one gray level
TASKS = {"<i>to night": "day", "to day": "night"}
ARGUMENTS = [
    *(f"--task={task}={directory}" for task, directory in TASKS.items()),
    *(f"--method={name}={name}" for name in LEVELS),
]


@pytest.fixture(autouse=True)
def write_images(tmp_path, monkeypatch):
    """The methods differ in format, size and metadata, none of which may reach the browser."""
    monkeypatch.chdir(tmp_path)
    for directory in (*TASKS.values(), *LEVELS):
        Path(directory).mkdir()
    exif = Image.Exif()
    exif[0x0131] = "alpha"  # software
    for directory in TASKS.values():
        for stem in (f"{directory}-{index}" for index in range(3)):
            Image.new("L", (64, 36), 10).save(f"{directory}/{stem}.jpg")
            Image.new("L", (64, 36), LEVELS["alpha"]).save(f"alpha/{stem}.jpg", exif=exif, comment="alpha")
            Image.new("L", (32, 18), LEVELS["bravo"]).save(f"bravo/{stem}.png")
            Image.new("L", (99, 99), LEVELS["charlie"]).save(f"charlie/{stem}.bmp")


def make_design(trial_count=12, **criteria):
    tasks = {task: Path(directory) for task, directory in TASKS.items()}
    return load_design(tasks, {name: Path(name) for name in LEVELS}, criteria, trial_count)


@pytest.fixture
def database():
    return StudyDatabase(Path("study.sqlite"))


@pytest.fixture
def client(database):
    return TestClient(build_study(make_design(), database))


def simulate_votes(strengths, fail_rate, participant_count, trial_count, seed=0):
    rng, votes = random.Random(seed), []
    for participant in range(participant_count):
        for _ in range(trial_count):
            left, right = rng.sample(list(strengths), 2)
            choice = "left" if rng.random() < 1 / (1 + np.exp(strengths[right] - strengths[left])) else "right"
            choice = "both_failed" if rng.random() < fail_rate else choice
            votes.append(Vote(str(participant), choice, Trial("task", "overall", "frame", left, right)))
    return votes


def test_plan_trials_balances_pairs_across_participants_and_randomizes_sides():
    design, rng, trials = make_design(5, realism="Real?", identity="Same?"), random.Random(0), []
    for _ in range(120):
        planned = design.plan_trials(trials, rng)
        assert len(planned) == 5 and len({trial[:2] for trial in planned}) == 4
        trials += planned
    cells = Counter((trial.task, trial.criterion, frozenset(trial[3:])) for trial in trials)
    assert list(cells.values()) == [50] * 12
    assert list(Counter(trial.frame for trial in trials).values()) == [100] * 6
    for pair in combinations(LEVELS, 2):
        assert sum(trial[3:] == pair for trial in trials) == pytest.approx(100, abs=25)


def test_design_prefers_a_subdirectory_named_after_the_task():
    Path("alpha").rename("outputs")
    Path("alpha").mkdir()
    for task in TASKS:
        Path("outputs").copy(Path("alpha", task))
    assert make_design().frames["to day"]["night-0.jpg"].outputs["alpha"] == Path("alpha/to day/night-0.jpg")


def test_responses_show_the_planned_images_and_do_not_identify_methods(client, database):
    participant = client.post("/participants").json()
    responses = [client.get("/"), client.get(f"/participants/{participant}")]
    for position, (_, trial) in enumerate(database.get_trials(participant)):
        for side, level in (("reference", 10), ("left", LEVELS[trial.left]), ("right", LEVELS[trial.right])):
            responses.append(client.get(f"/participants/{participant}/{position}/{side}"))
            image = Image.open(io.BytesIO(responses[-1].content))
            assert (image.format, image.mode, image.size, image.info) == ("PNG", "RGB", (64, 36), {})
            assert np.mean(image) == level and set(responses[-1].headers) == {"content-length", "content-type"}
    for path in Path("alpha").iterdir():
        path.unlink()
    responses += [client.get(f"/participants/{participant}/{position}/left") for position in range(12)]
    responses += [client.get(f"/participants/{participant}/{position}/right") for position in range(12)]
    assert 500 in [response.status_code for response in responses]
    assert not [name for name in LEVELS for response in responses if name.encode() in response.content]


@pytest.mark.parametrize("path", ["/participants/x", "/participants/x/0/left", "/{}/12/left", "/{}/0/alpha", "/day"])
def test_server_rejects_paths_outside_the_study(client, path):
    participant = client.post("/participants").json()
    assert client.get(path.format(f"participants/{participant}")).status_code in (404, 422)


def test_repeated_and_invalid_votes_change_nothing(client, database):
    url = f"/participants/{client.post('/participants').json()}"
    assert [client.put(f"{url}/0", json=choice).json()["position"] for choice in ("left", "right")] == [1, 1]
    assert client.put(f"{url}/1", json="up").status_code == 422
    assert [vote.choice for vote in database.read_votes()] == ["left"]


def test_score_votes_recovers_planted_strengths_and_rates():
    strengths = {"a": 1.0, "b": 0.2, "c": -1.2}
    results = score_votes(simulate_votes(strengths, 0.2, 60, 100))
    for name, strength in strengths.items():
        expected = 0.8 * np.mean([1 / (1 + np.exp(strengths[other] - strength)) for other in strengths.keys() - {name}])
        assert results[name]["bradley_terry"].value == pytest.approx(strength, abs=0.08)
        assert results[name]["win_rate"].value == pytest.approx(expected, abs=0.025)
        assert results[name]["fail_rate"].value == pytest.approx(0.2, abs=0.025)


def test_score_votes_resamples_participants_not_votes():
    trial = Trial("task", "overall", "frame", "a", "b")
    votes = [Vote(str(index), "left" if index % 2 else "right", trial) for index in range(16)] * 50
    result = score_votes(votes)["a"]["win_rate"]
    assert result.high - result.low == pytest.approx(2 * 1.96 * 0.5 / 16**0.5, rel=0.25)


def test_score_votes_handles_unanimous_and_undecided_methods():
    votes = [
        Vote("1", "left", Trial("t", "c", "f", "a", "b")),
        Vote("1", "both_failed", Trial("t", "c", "f", "a", "c")),
    ]
    a, b, c = (result["bradley_terry"] for result in score_votes(votes).values())
    assert 10 > a.value > b.value and a.low is None and np.isnan(c.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", *ARGUMENTS[:3]], "at least two --method"),
        (["serve", *ARGUMENTS, "--method=delta=day"], "day has no output of night/night-0.jpg"),
        (["serve", *ARGUMENTS, "--task=dusk=missing"], "not a directory of images"),
        (["serve", *ARGUMENTS, "--criterion=realism"], "NAME=QUESTION"),
        (["serve", *ARGUMENTS, "--trials=5"], "different --trials"),
        (["report"], "no votes"),
        (["report", "--db=missing.sqlite"], "no study at"),
        (["report", "--db=day/day-0.jpg"], "not a database"),
        (["report", "--out=study.sqlite"], ".json file"),
    ],
)
def test_commands_name_invalid_input(client, arguments, message):
    assert message in assert_single_line_error(invoke_cli(app, *arguments))


def test_database_of_a_later_release_is_rejected(client):
    with closing(sqlite3.connect("study.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "upgrade helios" in assert_single_line_error(invoke_cli(app, "report"))


def vote_for_brighter(page, position):
    """Vote as a participant who sees only pixels, alternating between keys and buttons. The darkest pair fails."""
    expect(page.locator("#progress")).to_contain_text(f"trial {position + 1} of 6")
    expect(page.get_by_role("button", name="Both failed")).to_be_enabled()
    urls = (page.locator(side).evaluate("image => image.src") for side in ("#left", "#right"))
    left, right = (np.mean(Image.open(io.BytesIO(page.request.get(url).body()))) for url in urls)
    fails = max(left, right) < LEVELS["alpha"] and "to day" in page.locator("#progress").text_content()
    key, label = ("Down", "Both failed") if fails else ("Left", "Left") if left > right else ("Right", "Right")
    if position % 2:
        page.keyboard.press(f"Arrow{key}")
    else:
        page.get_by_role("button", name=label).click()


def test_study_in_a_browser_survives_a_restart_and_recovers_the_planted_ranking(page):
    arguments = ["helios.cli.study", "serve", *ARGUMENTS, "--trials=6", "--criterion=quality=<b>Which?"]
    with run_server(*arguments) as server:
        page.goto(server.url)
        page.get_by_role("button", name="Start").click()
        for position in range(2):
            vote_for_brighter(page, position)
        expect(page.locator("#progress")).to_contain_text("trial 3")
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("<b>Which?")
        page.set_viewport_size({"width": 390, "height": 700})
        for selector in ("#reference", "#right", "nav"):
            expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
        assert not has_horizontal_overflow(page)
        page.route("**/participants/*/2", lambda route: route.abort(), times=1)
        vote_for_brighter(page, 2)
        expect(page.get_by_role("alert")).to_contain_text("not responding")
    with run_server(*arguments, port=server.port):
        page.get_by_role("button", name="Try again").click()
        for position in range(3, 6):
            vote_for_brighter(page, position)
        page.get_by_role("button", name="new participant").click()
        for position in range(6):
            vote_for_brighter(page, position)
        expect(page.get_by_role("heading")).to_have_text("Thank you")
    assert "participants: 2, votes: 12" in invoke_cli(app, "report", "--out", "results.json").stdout
    tasks = json.loads(Path("results.json").read_text())["criteria"]["quality"]

    def get_values(task, key):
        return [tasks[task][name][key]["value"] for name in LEVELS]

    assert get_values("<i>to night", "win_rate") == [1, 0.5, 0]
    assert get_values("to day", "fail_rate") == [0, 0.5, 0.5]
    assert (np.diff(get_values("all tasks", "bradley_terry")) < 0).all()
