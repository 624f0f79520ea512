import json

import pytest

from reid.cli.training import print_run
from reid.config import TrainConfig
from reid.run.verdict import judge

HEALTHY = {"quality": 0.3, "matched_share": 0.9, "visible_outliers": 3, "infrared_outliers": 3}


def verdict(maps=None, settings=None, **last):
    history = [HEALTHY | last | {"quality": 0.05}, HEALTHY | last]
    config = TrainConfig().with_values(settings or {})
    learnt, findings = judge(config, history, 1, {"visible": 100, "infrared": 100}, maps)
    return learnt, " ".join(findings)


@pytest.mark.parametrize(
    ("given", "learnt", "said"),
    [
        ({}, True, "quality is 0.30, and was 0.05"),
        ({"quality": 0.06}, False, "more epochs"),
        ({"maps": (5.0, 40.0), "quality": 0.0}, True, "40.0, and was 5.0"),
        ({"maps": (5.0, 4.9)}, False, "no clear gain"),
        ({"infrared_outliers": 80}, True, "seldom recur in the infrared images: 80%"),
        ({"visible_recurrence": 0.3}, True, "seldom recur in the visible images"),
        ({"matched_share": 0.1}, True, "not matched: 10%"),
        ({"matched_share": 0, "settings": {"matching.enabled": False}}, True, "enabled=true"),
    ],
)
def test_what_is_said(given, learnt, said):
    assert verdict(**given)[0] == learnt
    assert said in verdict(**given)[1]


def test_a_healthy_run_gets_no_advice():
    assert "Add" not in verdict()[1]


def test_it_is_in_the_terminal_the_report_and_the_card(finished, capsys):
    print_run(finished, as_json=True)
    result = json.loads(capsys.readouterr().out)
    finding = result["verdict"]["findings"][0]
    assert f"is {result['metrics']['cosine']['all']['map']:.1f}, and was" in finding
    print_run(finished)
    card = (finished.model / "README.md").read_text()
    for text in (capsys.readouterr().out, finished.report.read_text(), card):
        assert finding in text
