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
from scipy.stats import binomtest

from helios import HeliosError
from helios.apps.study.analysis import decide_verdict, score_votes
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


@pytest.mark.parametrize("trial_count", [5, 6, 17, 18])
def test_plan_trials_repeats_no_comparison_and_uses_every_frame_first(trial_count):
    design, rng, trials = make_design(trial_count), random.Random(0), []
    for _ in range(40):
        planned = design.plan_trials(trials, rng)
        assert len({(trial.frame, frozenset(trial[3:])) for trial in planned}) == trial_count
        assert len({trial.frame for trial in planned}) == min(trial_count, 6)
        trials += planned


def test_design_matches_outputs_that_helios_relight_wrote_beside_their_sources():
    for path in sorted(Path("alpha").glob("day-*")):
        path.rename(f"day/{path.stem}_sun-20.jpg")
    frames = load_design({"task": Path("day")}, {"a": Path("day"), "b": Path("bravo")}, {}, 1).frames["task"]
    expected = {f"day-{index}.jpg": f"day-{index}_sun-20.jpg" for index in range(3)}
    assert {frame: paths.outputs["a"].name for frame, paths in frames.items()} == expected


@pytest.mark.parametrize(
    ("path", "option"), [("bravo/day-1.png", "--method bravo"), ("night/night-0.jpg", "--task to day")]
)
def test_restart_with_other_images_is_refused(client, database, path, option):
    Image.new("L", (64, 36), 99).save(path)
    with pytest.raises(HeliosError, match=f"other images for {option}: choose another --db"):
        database.initialize(make_design())


def test_image_that_changes_while_the_study_runs_is_not_shown(client, database):
    participant = client.post("/participants").json()
    _, trial = database.get_trials(participant)[0]
    Image.new("L", (64, 36), 99).save(make_design().frames[trial.task][trial.frame].outputs[trial.left])
    assert client.get(f"/participants/{participant}/0/left").status_code == 500


def test_study_stored_without_image_hashes_opens_and_is_checked_from_then_on(client, database):
    client.put(f"/participants/{client.post('/participants').json()}/0", json="left")
    with closing(sqlite3.connect("study.sqlite")) as connection, connection:
        connection.execute("UPDATE settings SET json = json_remove(json, '$.images')")
    assert "votes: 1" in invoke_cli(app, "report").stdout
    database.initialize(make_design())
    Image.new("L", (64, 36), 99).save("bravo/day-1.png")
    with pytest.raises(HeliosError, match="other images"):
        database.initialize(make_design())
    assert len(database.read_votes()) == 1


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


def simulate_study(rng, trial_counts, strengths, spread):
    """Each participant's strengths are `strengths` plus normal noise with the standard deviation `spread`."""
    votes, pairs = [], list(combinations(range(len(strengths)), 2))
    for participant, count in enumerate(trial_counts):
        own = rng.normal(strengths, spread)
        for index, draw in enumerate(rng.logistic(size=count)):
            left, right = pairs[index % len(pairs)]
            choice = "left" if draw < own[left] - own[right] else "right"
            votes.append(Vote(str(participant), choice, Trial("t", "c", "f", str(left), str(right))))
    return votes


@pytest.mark.parametrize("trial_counts", [[8] * 2, [48] * 2, [24] * 3, [24] * 5, [48, 48, 3, 2, 1], [12] * 20], ids=str)
@pytest.mark.parametrize(("lead", "spread"), [(0, 0), (0, 1.5), (2, 0.7)])
def test_intervals_cover_the_truth_and_verdicts_are_rarely_false(trial_counts, lead, spread):
    rng, study_count, misses = np.random.default_rng(0), 200, Counter()
    rate = np.mean(1 / (1 + np.exp(-rng.normal(lead, spread * 2**0.5, 100_000))))
    for _ in range(study_count):
        votes = simulate_study(rng, trial_counts, [lead, 0], spread)
        results = score_votes(votes)["0"]
        for key, expected in (("win_rate", rate), ("bradley_terry", np.log(rate / (1 - rate)) / 2)):
            misses[key] += not results[key].low <= expected <= results[key].high
        misses["verdict"] += decide_verdict(votes).winner not in (None, "0" if lead else None)
    assert binomtest(max(misses.values()), study_count, 0.05, "greater").pvalue > 0.01, misses


@pytest.mark.parametrize("participant_count", [2, 5])
def test_intervals_cover_the_strengths_of_three_methods_and_a_tie_has_no_winner(participant_count):
    rng, strengths, misses = np.random.default_rng(0), [0.5, 0.5, -1], Counter()
    for _ in range(200):
        votes = simulate_study(rng, [24] * participant_count, strengths, 0)
        for (name, results), expected in zip(score_votes(votes).items(), strengths, strict=True):
            misses[name] += not results["bradley_terry"].low <= expected <= results["bradley_terry"].high
        misses["verdict"] += decide_verdict(votes).winner is not None
    assert max(misses.values()) <= 10, misses


def test_verdict_finds_a_real_winner():
    rng = np.random.default_rng(0)
    winners = [decide_verdict(simulate_study(rng, [24] * 10, [0, 1.2], 0.3)).winner for _ in range(50)]
    assert winners.count("1") >= 45


def test_ten_to_six_split_is_too_close_to_call():
    trial = Trial("task", "overall", "frame", "a", "b")
    votes = [Vote(name, choice, trial) for name in "12" for choice in ["left"] * 5 + ["right"] * 3]
    result = score_votes(votes)["a"]["win_rate"]
    assert result.value == 0.625 and result.low < 0.354 and result.high > 0.848  # the exact binomial interval
    assert decide_verdict(votes) == (None, ["a", "b"])


def test_report_prints_and_stores_the_verdicts(client, database):
    design = make_design()
    for _ in range(12):
        participant = database.add_participant(design)
        for position, (_, trial) in enumerate(database.get_trials(participant)):
            is_tie = trial.task == "to day" and "charlie" not in trial
            choice = "both_failed" if is_tie else "left" if LEVELS[trial.left] > LEVELS[trial.right] else "right"
            database.record_vote(participant, position, choice)
    output = invoke_cli(app, "report", "--out=results.json").stdout
    assert "overall, <i>to night: alpha wins." in output
    assert "overall, to day: too close to call between alpha and bravo." in output
    verdict = json.loads(Path("results.json").read_text())["verdicts"]["overall"]["all tasks"]
    assert verdict == {"winner": "alpha", "contenders": ["alpha"]}


def test_interval_width_depends_on_participants_not_votes():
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
    key, label = ("Down", "Both failed") if fails else ("Left", "Result A") if left > right else ("Right", "Result B")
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
        for side in ("#left", "#right"):
            box = page.locator(side).bounding_box()
            assert min(box["width"], box["height"] * 16 / 9) >= 330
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
