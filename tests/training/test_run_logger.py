from capzoo.training.run_folder import RunFolder
from capzoo.training.run_logger import RunLogger, read_curves


def test_a_resume_keeps_the_saved_rows_and_drops_the_rest(tmp_path):
    first = RunLogger(run := RunFolder(tmp_path))
    first.log_metrics({"loss": 3}, 0)
    first.log_metrics({"loss": 2}, 1)
    first.log_metrics({"score": 5}, 1)
    first.log_metrics({"loss": 9}, 2)
    with (run.path / "metrics.csv").open("a") as file:
        file.write("3,1.")  # cut by a kill

    second = RunLogger(run, resumed_step=2)
    second.log_metrics({"score": 5}, 1)
    second.log_metrics({"loss": 1}, 2)
    expected = [{"step": 0, "loss": 3}, {"step": 1, "loss": 2}, {"step": 1, "score": 5}, {"step": 2, "loss": 1}]
    assert read_curves(run.path) == expected
