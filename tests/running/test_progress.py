"""No wait is silent."""

import pymc as pm
from rich.progress import Progress

import bayesbag as bb


def test_each_stage_of_a_call_is_shown(monkeypatch):
    shown, update = [], Progress.update

    def spy(progress, task, **changes):
        update(progress, task, **changes)
        shown.extend(each.description for each in progress.tasks)

    monkeypatch.setattr(Progress, "update", spy)
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), observed=[1.0, 2, 3])
        bb.sample(bags=4, method="nuts")
    stages = ["seeking modes", "warming up", "sampling", "trying chains on pilot bags"]
    places = [shown.index(f"Fitting all the data: {stage}") for stage in stages]
    assert places == sorted(places)
