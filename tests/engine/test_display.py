from types import SimpleNamespace

from largescale.engine import display


def test_the_log_gives_each_step_s_progress_and_time(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(display, "time", clock)
    lines = display.Lines()
    events = [
        (0, "Reading", 0, 1),
        (0.3, "Reading", 1, 1),
        (1, "Searching", 2, 10),
        (5, "Searching", 4, 10),
        (5,),
    ]
    events += [(6,), (17, "Searching", 10, 10), (18,), (20, "Solving", 0, 1), (23,), (24, "Solving", 1, 1)]
    events += [(24, "Solving", 0, 1), (25, "Solving", 1, 1), (26,)]
    for clock.now, *step in events:
        lines.advance(*step) if step else lines.tick()
    assert capsys.readouterr().err.splitlines() == [
        "[    1.0s] Reading: done in 0.3 s",
        "[    5.0s] Searching: 40%, about 12.0 s left",
        "[   18.0s] Searching: done in 16.0 s (resumed)",
        "[   23.0s] Solving: running for 3.0 s",
        "[   26.0s] Solving: 2 passes done in 5.0 s",
    ]
