import json
import subprocess
import sys

import pytest
import torch

from capzoo.errors import CapzooError
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.torchmetric import CaptionMetric

REFERENCES = {1: ["a dog runs"], 2: ["a café at night"], 3: ["two cats sleep"]}
RESULTS = {1: "a dog", 2: "a café\nat night", 3: "two cats"}

# Three ranks: one repeats an image, one sees nothing, and then one alone adds an unknown image.
JOB = """
import datetime, json, multiprocessing, pathlib, sys, time
import torch.distributed as distributed
from capzoo.errors import CapzooError
from capzoo.metrics.torchmetric import CaptionMetric, on_first_rank

def work(rank, folder, references):
    timeout = datetime.timedelta(seconds=60)
    distributed.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=3, rank=rank)
    metric = CaptionMetric(references)
    for image, caption in [[(3, "two cats"), (1, "a dog")], [], [(2, "a café\\nat night"), (3, "repeat")]][rank]:
        metric.update([image], [caption])
    seen = [metric.captions(), metric.compute()]
    if rank == 2:
        metric.update([9], ["unknown"])
    try:
        metric.compute()
    except CapzooError as error:
        seen.append(str(error))
    impatient = distributed.new_group(timeout=datetime.timedelta(seconds=4))
    seen.append(on_first_rank(lambda: time.sleep(5) or "outlasted the timeout", impatient))
    pathlib.Path(folder, f"{rank}.json").write_text(json.dumps(seen))
    distributed.destroy_process_group()

fork = multiprocessing.get_context("fork")
ranks = [fork.Process(target=work, args=(rank, sys.argv[1], json.loads(sys.argv[2]))) for rank in range(3)]
[rank.start() for rank in ranks]
[rank.join() for rank in ranks]
"""


def test_batches_score_as_one_corpus_and_repeats_count_once():
    metric = CaptionMetric(REFERENCES)
    metric.update(torch.tensor([3, 2]), [RESULTS[3], RESULTS[2]])
    metric.to("cpu", torch.float16)
    metric.update(["1", 3], [RESULTS[1], "a repeat"])
    assert list(metric.captions().items()) == list(RESULTS.items())
    assert metric.compute() == Scorer(REFERENCES).score(RESULTS)
    assert not metric.state_dict()


def test_reset_forgets_the_captions():
    metric = CaptionMetric(REFERENCES, ["rouge_l"])
    metric.update([1, 2, 3], ["x", "y", "z"])
    assert metric.compute()["rouge_l"] == 0
    metric.reset()
    assert metric.captions() == {}
    metric.update([1, 2, 3], [texts[0] for texts in REFERENCES.values()])
    assert metric.compute()["rouge_l"] == pytest.approx(1)


def test_ids_and_captions_must_pair_up():
    with pytest.raises(CapzooError, match="as many captions"):
        CaptionMetric(REFERENCES).update([1, 2], ["a dog"])


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
def test_every_rank_gets_the_scores_of_one_process_however_long_they_take(tmp_path):
    job = subprocess.run(
        [sys.executable, "-c", JOB, tmp_path, json.dumps(REFERENCES)], capture_output=True, text=True, timeout=300
    )
    assert "Traceback" not in job.stderr
    for rank in range(3):
        captions, scores, error, slow = json.loads((tmp_path / f"{rank}.json").read_text())
        assert list(captions.items()) == [(str(image), text) for image, text in RESULTS.items()]
        assert scores == Scorer(REFERENCES).score(RESULTS)
        assert "no references for image 9" in error and slow == "outlasted the timeout"
