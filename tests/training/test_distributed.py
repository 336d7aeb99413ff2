import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import chain, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from capzoo.data.batches import Request
from capzoo.errors import CapzooError
from capzoo.training.loss import Loss, share_of_global_loss
from capzoo.training.ranks import require_met
from capzoo.training.run_logger import read_curves
from support.language_models import save_smolvlm, small_smolvlm
from support.ranks import environment, free_port, on_two_processes, torchrun
from support.training import (
    MODEL_CONFIGS,
    TEST,
    TRAIN,
    VAL,
    assert_same_run,
    checkpoint,
    curve,
    narrow,
    run_in,
    small_fit,
    small_scst,
)

# Plain SGD without clipping, so that the weights move by the gradient itself. The last batch is one image.
GRADIENTS = (
    "--recipe.optimizer sgd --recipe.momentum 0 --recipe.lr 0.5 --recipe.schedule constant --recipe.weight_decay 0 "
    "--trainer.gradient_clip_val 0 --trainer.max_epochs 1"
)
AVERAGED = "--recipe.weight_averaging 0.8"
CAPZOO = [sys.executable, "-c", "import sys; from capzoo.cli.main import main; sys.exit(main())"]


def under(name):
    return ["--trainer.default_root_dir", name]


def evaluation(model, output):
    return [
        "test",
        "--ckpt_path",
        str(model),
        "--output",
        output,
        "--data.batch_size",
        "3",
        "--trainer.accelerator",
        "cpu",
    ]


def results(folder):
    return [json.loads((folder / name).read_text()) for name in ("captions.json", "scores.json")]


@pytest.fixture(scope="module")
def launch(tmp_path_factory, few_scenes, trained_run):
    """The folder and outcomes of all the quick tests' commands."""
    folder, averaged = tmp_path_factory.mktemp("ddp"), small_fit(few_scenes, AVERAGED)
    for disk in ("disk0", "disk1", "half0", "words0", "words1"):
        shutil.copytree(few_scenes, folder / disk)
    captions = folder / "disk1" / "dataset.json"
    captions.write_text(captions.read_text().replace("red", "crimson", 1))
    (folder / "words1" / "dataset.json").write_text(captions.read_text().replace("red", "crimson"))
    shutil.copytree(trained_run, folder / "disk11/runs/xlan/version_0")
    jobs = {
        "gradient": [*small_fit(few_scenes, f"{GRADIENTS} --data.batch_size 5", dropout=0), *under("gradient")],
        "test": [*evaluation(trained_run, "test"), "--data.root", str(few_scenes)],
        "whole": [*averaged, *under("whole")],
        "stop": ([*averaged, *under("stopped")], {"at": 0, "send": signal.SIGTERM}),
        "stop again": (
            ["fit", "--ckpt_path", "stopped/runs/xlan/version_0"],
            {"step": "validation_step", "at": 0, "send": signal.SIGINT},
        ),
        "resume": ["fit", "--ckpt_path", "stopped/runs/xlan/version_0"],
        "stop test": (
            [*evaluation(trained_run, "unfinished"), "--data.root", str(few_scenes)],
            {"step": "test_step", "at": 0, "send": signal.SIGTERM},
        ),
        "other words": [*small_fit("disk{rank}"), *under("refused")],
        "other references": [*evaluation(trained_run, "refused"), "--data.root", "words{rank}"],
        "no data": [*small_fit("half{rank}"), *under("refused")],
        "stop on disk": ([*averaged, *under("disk0")], {"at": 0, "send": signal.SIGTERM}),
        "first lacks it": ["fit", "--ckpt_path", "disk1{rank}/runs/xlan/version_0"],
        "second lacks it": ["fit", "--ckpt_path", "disk{rank}/runs/xlan/version_0"],
    }
    return folder, on_two_processes(folder, jobs)


def test_two_processes_have_the_gradient_of_one(launch, capzoo_cli, tmp_path, few_scenes):
    folder, outcomes = launch
    capzoo_cli(*small_fit(few_scenes, f"{GRADIENTS} --data.batch_size 10", dropout=0))
    one, two = run_in(tmp_path), run_in(folder / "gradient")
    torch.testing.assert_close(checkpoint(two)["state_dict"], checkpoint(one)["state_dict"], rtol=0, atol=1e-5)
    assert curve(two, "train/loss") == pytest.approx(curve(one, "train/loss"), rel=1e-5)
    assert curve(two, "val/cider_d") == curve(one, "val/cider_d")
    first, second = (outcome["seen"] for outcome in outcomes["gradient"])
    assert sorted(chain(*first, *second)) == list(range(TRAIN))
    assert second[-1] == []


def test_two_processes_give_the_captions_and_scores_of_one(launch, capzoo_cli, tmp_path, trained_run, few_scenes):
    folder, outcomes = launch
    printed = capzoo_cli(*evaluation(trained_run, "test"), "--data.root", few_scenes).out
    captions, scores = results(folder / "test")
    assert [captions, scores] == results(tmp_path / "test")
    assert len(captions) == TEST and len({each["caption"] for each in captions}) > 1 and scores["cider_d"] > 0
    assert [outcome["out"] for outcome in outcomes["test"]] == [printed, ""]


def test_each_image_is_extracted_once(launch):
    extracted = [sum(outcome["extracted"] for outcome in both) for both in launch[1].values()]
    assert extracted[:6] == [TRAIN + VAL, TEST, 0, 0, 0, 0]


def test_a_signal_to_one_process_stops_both_and_the_run_goes_on_exactly(launch):
    folder, outcomes = launch
    statuses = [[outcome["status"] for outcome in outcomes[job]] for job in ("stop", "stop again", "resume")]
    assert statuses == [[143, 0], [130, 0], [0, 0]]
    assert [len(outcomes[job][0]["seen"]) for job in ("stop", "stop again", "resume")] == [1, 2, 3]
    assert_same_run(run_in(folder / "stopped"), run_in(folder / "whole"))
    assert len(list(folder.glob("stopped/runs/*/*"))) == 1


def test_a_signal_during_a_test_stops_both(launch):
    assert [outcome["status"] for outcome in launch[1]["stop test"]] == [143, 0]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("other words", "captions and vocabulary"),
        ("other references", "differ in their captions"),
        ("no data", "half1"),
        ("first lacks it", "disk10"),
    ],
)
def test_processes_that_disagree_all_stop_with_the_cause(launch, job, cause):
    folder, outcomes = launch
    assert [(each["status"], cause in each["err"], each["seen"]) for each in outcomes[job]] == [(1, True, [])] * 2
    assert not list(folder.glob("refused/runs/*/*"))


def test_only_the_first_process_needs_the_checkpoint(launch):
    folder, outcomes = launch
    assert [outcome["status"] for outcome in outcomes["second lacks it"]] == [0, 0]
    assert_same_run(run_in(folder / "disk0"), run_in(folder / "whole"))


def test_a_step_has_no_barrier(monkeypatch):
    """With NCCL, the host would wait at it for the GPU."""
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda tensor: tensor.mul_(2))
    trainer = SimpleNamespace(world_size=2, global_step=0, log_every_n_steps=10, is_last_batch=False)
    share, means = share_of_global_loss(Loss(torch.tensor(6.0), 3, {}), None, Request(np.arange(2)), trainer)
    assert (share, means["loss"]) == (2, 2)


@pytest.mark.slow
@pytest.mark.parametrize("config", MODEL_CONFIGS)
def test_every_config_trains_with_both_losses_in_both_precisions(tmp_path, few_scenes, config):
    # DDP notices a parameter that had no gradient only in the second step.
    short, jobs = "--data.batch_size 3 --trainer.limit_train_batches 2 --trainer.max_epochs 1 --max_length 8", {}
    for precision, loss in product(("32-true", "bf16-mixed"), ("xe", "mean", "greedy")):
        options, start = f"{short} --trainer.precision {precision}", f"{precision}-xe/runs/{config}/version_0"
        scst = small_scst(start, f"{options} --scst.baseline {loss}")
        jobs[f"{precision}-{loss}"] = small_fit(few_scenes, options, config) if loss == "xe" else scst
    outcomes = on_two_processes(tmp_path, {name: [*argv, *under(name)] for name, argv in jobs.items()})
    for name, both in outcomes.items():
        assert [outcome["status"] for outcome in both] == [0, 0], name
        run = run_in(tmp_path / name)
        assert [math.isfinite(loss) for loss in curve(run, "train/loss")] == [True, True], name
        assert len(curve(run, "train/reward")) == (0 if name.endswith("xe") else 2)
        assert checkpoint(run)["global_step"] == 2


@pytest.mark.slow
def test_two_processes_train_a_pretrained_decoder_as_one_does(capzoo_cli, tmp_path, few_scenes):
    save_smolvlm(tmp_path / "network")
    fit = small_smolvlm(tmp_path / "network", few_scenes, f"{GRADIENTS} --recipe.lr 0.05")
    outcomes = on_two_processes(tmp_path, {"fit": [*fit, "--data.batch_size", "5", *under("two")]})
    assert [outcome["status"] for outcome in outcomes["fit"]] == [0, 0]
    capzoo_cli(*fit, "--data.batch_size", 10)
    one, two = (checkpoint(run_in(root))["state_dict"] for root in (tmp_path, tmp_path / "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_both_processes_share_the_extraction(tmp_path):
    scenes = ["fit", *narrow(), "--trainer.max_steps", "1", "--trainer.accelerator", "cpu"]
    extracted = [outcome["extracted"] for outcome in on_two_processes(tmp_path, {"fit": scenes})["fit"]]
    assert sum(extracted) == 1100 and min(extracted) > 0


@pytest.fixture
def machines():
    """Two network namespaces, joined by a virtual cable and to nothing else. Gives the words that run in each."""
    names = [f"capzoo{os.getpid()}n{node}" for node in (0, 1)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("needs the right to make network namespaces")
    steps = [f"netns add {names[1]}", f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}"]
    for node, name in enumerate(names):
        steps += [f"-n {name} addr add 10.77.0.{node + 1}/24 dev cable"]
        steps += [f"-n {name} link set {link} up" for link in ("cable", "lo")]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.slow
def test_two_machines_with_a_disk_each_train_resume_and_test(machines, tmp_path, few_scenes, capzoo_cli):
    def on_both(argv):
        command = [*CAPZOO, *argv, "--trainer.num_nodes", "2"]
        nodes = [
            subprocess.Popen(
                [
                    *inside,
                    *torchrun(29500, "--nnodes=2", f"--node-rank={node}", "--no-python", *command, at="10.77.0.1"),
                ],
                cwd=tmp_path / f"node{node}",
                env=environment(CAPZOO_CACHE=str(tmp_path / f"cache{node}"), GLOO_SOCKET_IFNAME="cable"),
            )
            for node, inside in enumerate(machines)
        ]
        try:
            assert [node.wait(600) for node in nodes] == [0, 0]
        finally:
            for node in nodes:
                node.terminate()

    for node in (0, 1):
        (tmp_path / f"node{node}").mkdir()
    on_both(small_fit(few_scenes, "--trainer.max_epochs 1"))
    on_both(["fit", "--ckpt_path", "runs/xlan/version_0", "--trainer.max_epochs", "2"])
    run = run_in(tmp_path / "node0")
    on_both(evaluation(run, "test"))
    capzoo_cli(*evaluation(run, "test"))
    assert checkpoint(run)["global_step"] == 6
    assert results(tmp_path / "node0" / "test") == results(tmp_path / "test")
    assert all(any((tmp_path / f"cache{node}" / "features").iterdir()) for node in (0, 1))
    assert not [path for path in (tmp_path / "node1").rglob("*") if path.is_file()]


@pytest.mark.slow
@pytest.mark.parametrize("holder", [0, 1])
def test_nodes_that_were_started_by_hand_resume_from_the_firsts_checkpoint_or_all_stop(tmp_path, finished_run, holder):
    script = tmp_path / "cli.py"
    script.write_text("from capzoo.cli.main import main\nraise SystemExit(main())\n")
    run = shutil.copytree(finished_run(), tmp_path / f"node{holder}" / "run")
    (tmp_path / f"node{1 - holder}").mkdir()
    resume = "fit --ckpt_path run --trainer.max_epochs 3 --trainer.num_nodes 2 --trainer.devices 2 --data.batch_size 1"
    address, nodes = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}, []
    try:
        for node in "01":
            place = {"cwd": tmp_path / f"node{node}", "env": environment(NODE_RANK=node, **address)}
            nodes.append(subprocess.Popen([sys.executable, script, *resume.split()], stderr=-1, text=True, **place))
        said = [node.communicate(timeout=600)[1] for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [holder] * 2, said
    assert ["run is not one" in each for each in said] == [bool(holder)] * 2
    assert checkpoint(run)["global_step"] == (12 if holder else 18)


def test_a_node_that_was_started_by_hand_must_be_told_the_number_of_nodes(monkeypatch):
    monkeypatch.setenv("NODE_RANK", "0")
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    require_met(1)
    with pytest.raises(CapzooError, match=r"--trainer\.num_nodes 2"):
        require_met(2)


@pytest.fixture
def launched_by_lightning(tmp_path, few_scenes):
    """Starts `capzoo fit` on two devices, in a process group of its own."""
    script, started = tmp_path / "cli.py", []
    script.write_text("from capzoo.cli.main import main\nif __name__ == '__main__':\n    raise SystemExit(main())\n")

    def start(options):
        command = [sys.executable, script, *small_fit(few_scenes, f"--trainer.devices 2 {options}")]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment(), start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl_c", "sigterm"])
def test_a_signal_to_every_process_and_worker_leaves_a_checkpoint(launched_by_lightning, tmp_path, capzoo_cli, number):
    endless = "--data.batch_size 1 --trainer.max_epochs 1000 --trainer.limit_val_batches 0 --recipe.schedule constant"
    process = launched_by_lightning(f"{endless} --data.num_workers 1")
    run = tmp_path / "runs" / "xlan" / "version_0"
    while process.poll() is None and not read_curves(run):
        time.sleep(0.01)
    os.killpg(process.pid, number)
    assert process.wait(300) == 128 + number
    steps = checkpoint(run)["global_step"]
    assert steps == len(curve(run, "train/loss"))
    capzoo_cli("fit", "--ckpt_path", run, "--trainer.devices", 1, "--trainer.max_steps", steps + 2)
    assert curve(run, "step") == list(range(steps + 2))


@pytest.mark.slow
def test_the_spawning_strategy_trains(launched_by_lightning, tmp_path):
    assert launched_by_lightning(f"--trainer.strategy ddp_spawn {AVERAGED}").wait(600) == 0
    assert checkpoint(run_in(tmp_path))["global_step"] == 6
    assert len(curve(run_in(tmp_path), "val/cider_d")) == 2
