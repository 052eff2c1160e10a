"""Progress output."""

import sys

from regsweep import progress as progress_module
from regsweep.cli.console import print_table
from regsweep_pipeline.events import Notice, Progress


def test_progress_shows_the_remaining_time():
    progress = Progress(
        completed_count=1200, total_count=5000, failed_count=2, core_count=4, remaining_core_seconds=400.0
    )
    assert (
        progress_module.format_progress(progress)
        == "1,200 of 5,000 trials, 2 failed, about 0:01:40 left on 4 cores"
    )
    assert progress_module.format_progress(Progress(0, 1, 0, 0, None)) == "0 of 1 trial, waiting for workers"


def test_the_interval_between_log_lines_doubles(capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(progress_module, "monotonic", lambda: now)
    display = progress_module.ProgressDisplay("study")
    for now in range(100):
        display(Progress(now, 100, 0, 1, None))
    assert capsys.readouterr().err.splitlines() == [f"study: {n} of 100 trials" for n in (5, 15, 35, 75)]


def test_waiting_for_workers_is_printed_immediately_and_once(capsys):
    display = progress_module.ProgressDisplay("study")
    for cores in (0, 0, 0, 2):
        display(Progress(0, 9, 0, cores, None))
    assert capsys.readouterr().err == "study: 0 of 9 trials, waiting for workers\nstudy: 0 of 9 trials\n"


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    display = progress_module.ProgressDisplay("study")
    display(Progress(5, 10, 0, 1, 30.0))
    display.close()
    drawn = capsys.readouterr().err
    assert "━" in drawn
    assert "5 of 10 trials, about 30 s left on 1 core" in drawn


def test_a_table_has_no_trailing_spaces(capsys):
    print_table([{"name": "a", "meaning": "short"}, {"name": "b", "meaning": "much longer"}])
    assert capsys.readouterr().out.splitlines()[2:] == ["a     short", "b     much longer"]


def test_user_text_is_not_interpreted(capsys):
    print_table([{"[bold]name": "[red]:smile: \x1b[2J"}])
    progress_module.ProgressDisplay("study")(Notice("\x1b[2J https://me:secret@host/a.csv"))
    stdout, stderr = capsys.readouterr()
    assert "[bold]name" in stdout
    assert r"[red]:smile: \x1b[2J" in stdout
    assert stderr == "\\x1b[2J https://host/a.csv\n"
