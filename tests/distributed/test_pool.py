"""Run as a script, this file is what the test starts inside its namespace."""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ray.util.queue import Queue

import cluster
from benchmarks.synthetic import synthetic_features
from cluster import matching
from cluster.shards import one_shard
from distributed import runtime
from distributed.machines import this_machine
from distributed.pool import ROWS_PER_SHARD, Place, Pool, result_of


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
        places, events = [Place(this_machine(), 1)] * 3, Queue(actor_options={"num_cpus": 0})
        sizes = [len(Pool.start(places, n).actors) for n in (100, 2 * ROWS_PER_SHARD)]
        assert sizes == [1, 2]  # no more than the rows are worth
        actors = Pool.start(places, 9 * ROWS_PER_SHARD, events).actors
        result_of(Pool(actors).submit(partial(cluster.pseudo_labels, exact=False), rows))
        assert "3000 rows" in events.get(timeout=10)[1]
        for size in (1, 2, 3):
            pool = Pool(actors[:size])
            assert result_of(pool.submit(workers, rows)) == size
            found[f"{size} shards"] = result_of(pool.submit(results, rows))
        for victim in ("peer", "leader"):
            found[victim] = result_of(pool.submit(with_a_death, rows, victim, folder / victim))
        with pytest.raises(cluster.InputError, match=r"^1 of 1 embeddings are all zero"):
            result_of(pool.submit(results, np.zeros((1, 4))))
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
