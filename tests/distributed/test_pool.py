"""Run as a script, this file is what the test starts inside its namespace."""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import ray

import cluster
from benchmarks.synthetic import synthetic_features
from cluster import matching
from cluster.shards import one_shard
from distributed import runtime
from distributed.mailbox import NEWS, Mailbox
from distributed.pool import Pool


def results(rows, shards=one_shard):
    matching.DENSE_UP_TO = 100
    labels = cluster.pseudo_labels(rows, shards=shards)
    chosen = cluster.representatives(rows, labels, shards=shards)
    blocks = cluster.match_graphs(rows[:400], rows[400:700], shards=shards).visible_block
    return [labels.tolist(), chosen.tolist(), blocks.tolist()]


def with_a_death(rows, victim, mark, shards):
    """Kills the actor that leads, or the one with the last slice, once, in the second stage."""

    def fatal(part, work, count, *shared):
        if (part.start == 0 if victim == "leader" else part.stop == count) and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return work(part, *shared)

    stages = []

    def spread(work, count, *shared):
        stages.append(work)
        return (
            shards(fatal, count, work, count, *shared)
            if stages[1:]
            else shards(work, count, *shared)
        )

    return results(rows, spread)


def workers(rows, shards):
    return len(set(shards(lambda part: os.getpid(), len(rows))))


def main(folder):
    rows, found = synthetic_features(3000, 32, per_person=30).features, {}
    with runtime.connected():
        parts, mailbox = [ray.put(rows[:1000]), ray.put(rows[1000:])], Mailbox.remote()
        actors = Pool.start(0, size=4).actors
        Pool(actors, mailbox=mailbox).run(
            partial(cluster.pseudo_labels, exact=False), len(rows), parts
        )
        for size in (1, 2, 4):
            pool = Pool(actors[:size], rows_per_shard=100)
            assert pool.run(workers, len(rows), parts) == size
            found[f"{size} shards"] = pool.run(results, len(rows), parts)
        assert Pool(actors).run(workers, len(rows), parts) == 1  # too few rows to be worth sharing
        for victim in ("peer", "leader"):
            found[victim] = pool.run(with_a_death, len(rows), parts, victim, folder / victim)
        with pytest.raises(cluster.InputError, match=r"^1 of 1 embeddings are all zero"):
            pool.run(results, 1, [ray.put(np.zeros((1, 4)))])
        assert "3000 rows" in ray.get(mailbox.collect.remote(NEWS))[0][1]
    (folder / "found.json").write_text(json.dumps({"direct": results(rows), **found}))


@pytest.mark.ray
def test_shards_and_killed_actors_never_change_the_result(host, tmp_path):
    host.run("env", "PYTHONPATH=.", "python", __file__, tmp_path)
    assert (tmp_path / "peer").exists()
    assert (tmp_path / "leader").exists()
    found = json.loads((tmp_path / "found.json").read_text())
    assert len(found) == 6
    assert len(found["direct"][1]) > 50
    assert [name for name, result in found.items() if result != found["direct"]] == []


if __name__ == "__main__":
    main(Path(sys.argv[1]))
