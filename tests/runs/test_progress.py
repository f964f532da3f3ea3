from types import SimpleNamespace

from injectscope.runs import executors as module


def test_the_time_left_follows_the_work_and_the_count_follows_the_steps(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr("rich.console.monotonic", clock.monotonic)
    with module.progress("model", 100) as advance:
        for clock.now in (10.0, 20.0):
            advance(1, 25)
    assert capsys.readouterr().err == "model: 2/100, 0:00:20 left\n"


def test_work_of_unknown_length_is_counted_now_and_then_when_piped(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(module, "time", clock)
    for clock.now in module.with_progress("Reading", iter([1.0, 2.0, 30.0, 31.0])):
        pass
    assert capsys.readouterr().err == "Reading: 3\n"
