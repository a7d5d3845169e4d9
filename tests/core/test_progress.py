import time

from helios.core import progress


def test_time_left_and_total_follow_an_earlier_deadline(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr("rich.console.monotonic", lambda: clock[0])
    for _ in progress.track_progress(range(4), "phase", 1000, deadline=100):
        clock[0] += 10
    assert capsys.readouterr().err == "phase 4/10, 0:01:00 left\n"


def test_time_left_survives_a_changing_total(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr("rich.console.monotonic", lambda: clock[0])
    for seconds in progress.track_progress([2, 4, 6, 8, 12], "phase", 1000, deadline=1000):
        clock[0] += seconds
    assert ", 0:16:" in capsys.readouterr().err
