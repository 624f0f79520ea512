"""The report of `reid evaluate`: scores, curves, and a look inside the rankers."""

from pathlib import Path

import numpy as np

from cluster.base import Ints
from reid.evaluation.bench import Evaluation
from reid.evaluation.tables import ranker_label, score_table
from reid.ranking.api import rank
from reid.report.insights import insights
from reid.report.page import Picture, Strip, chart, thumbnail, write_page

_QUERIES, _SHOWN, _SEARCHED = 6, 11, 200


def write_evaluation_report(file: Path, evaluation: Evaluation) -> None:
    curves: list[Picture] = []
    for setting in evaluation.settings:
        with chart(curves, setting.name, "rank", "queries matched, %") as axes:
            for ranker, results in evaluation.results.items():
                cmc = 100 * results[setting.name].cmc
                axes.plot(np.arange(1, len(cmc) + 1), cmc, label=ranker_label(ranker))
    write_page(
        file,
        "evaluation.html",
        test=evaluation.bench.test,
        setting=evaluation.settings[0].name,
        scores=score_table(evaluation),
        curves=curves,
        insights=insights(evaluation),
        ranked={ranker_label(name): ranked_strips(evaluation, name) for name in evaluation.results},
    )


def sample_searches(evaluation: Evaluation, ranker: str) -> list[tuple[int, Ints, int]]:
    """A few queries of the first trial, the same for every ranker, with their nearest images
    and their number of right answers.

    Images are rows of the test table. Those that the protocol excludes are left out.
    """
    bench = evaluation.bench
    setting = evaluation.settings[0]
    trial = setting.trials[0]
    who = bench.identities(trial, setting.protocol)
    found, _ = rank(
        ranker=ranker, top=_SEARCHED, **bench.arguments(trial), **evaluation.options[ranker]
    )
    searches = []
    for query in np.random.default_rng(0).permutation(len(trial.query)).tolist():
        counted = who.counted(query)
        if right := int((who.gallery_person[counted] == who.query_person[query]).sum()):
            hits = found[query][counted[found[query]]][:_SHOWN]
            searches.append((int(trial.query[query]), trial.gallery[hits], right))
        if len(searches) == _QUERIES:
            break
    return searches


def ranked_strips(evaluation: Evaluation, ranker: str) -> list[Strip]:
    test, person = evaluation.bench.test, evaluation.bench.person
    paths = test.column("path")
    strips = []
    for query, hits, right in sample_searches(evaluation, ranker):
        marks = np.where(person[hits] == person[query], "right", "wrong")
        pictures = [thumbnail(test.root, *hit) for hit in zip(paths[hits], marks, strict=True)]
        caption = f"Right answers: {right}, with {(marks == 'right').sum()} shown"
        strips.append(Strip(caption, [[thumbnail(test.root, paths[query])], pictures]))
    return strips
