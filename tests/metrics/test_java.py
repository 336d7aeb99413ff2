import json
import os

import pytest

from capzoo.cli.main import main
from capzoo.errors import CapzooError
from capzoo.metrics import java
from capzoo.metrics.names import parse_metrics
from capzoo.metrics.scorer import Scorer

REFERENCES = {"x": ["A dog runs.", "a dog"], "y": ["a cat"]}
RESULTS = {"y": "", "x": "A dog\r\nruns!"}

# Scores a caption by its share of the first reference's length, and answers in reverse order.
SPICE = """
arguments = sys.argv
assert "edu.anu.spice.SpiceScorer" in arguments and os.environ["CAPZOO_CACHE"] in arguments[arguments.index("-cp") + 1]
rows = json.load(open(arguments[arguments.index("-out") - 1]))
answer = [
    {"image_id": row["image_id"], "scores": {"All": {"f": len(row["test"]) / len(row["refs"][0]) or None}}}
    for row in reversed(rows)
]
json.dump(answer, open(arguments[arguments.index("-out") + 1], "w"))
"""


@pytest.fixture
def corenlp(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPZOO_CACHE", str(tmp_path))
    (tmp_path / "spice").mkdir()
    for name in java.CORENLP_JARS:
        (tmp_path / "spice" / name).touch()


@pytest.mark.parametrize("metric", ["meteor", "spice"])
def test_missing_java_is_refused_up_front(metric, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CapzooError, match=f"{metric} needs Java"):
        parse_metrics(["bleu", metric])


def test_a_java_that_does_not_work_is_refused_up_front(stand_in_java, tmp_path):
    stand_in_java("")
    (tmp_path / "bin" / "java").write_text("#!/bin/sh\necho Unable to locate a Java Runtime >&2\nexit 1\n")
    with pytest.raises(CapzooError, match=r"Unable to locate.*Install Java"):
        parse_metrics("meteor")


def test_missing_corenlp_is_refused_up_front(stand_in_java, monkeypatch):
    stand_in_java(SPICE)
    monkeypatch.setattr(java, "CORENLP_JARS", ("absent.jar",))
    with pytest.raises(CapzooError, match=r"needs absent\.jar\. Unpack"):
        parse_metrics("spice")


def test_spice_is_sent_tokenised_text_and_read_by_id(stand_in_java, corenlp):
    stand_in_java(SPICE)
    evaluation = Scorer(REFERENCES).evaluate(RESULTS, "spice")
    assert evaluation.per_image() == {"x": {"spice": 1.0}, "y": {"spice": 0.0}}
    assert evaluation.scores() == {"spice": 0.5}


def test_meteor_gets_one_line_for_each_image_and_no_stray_separator(stand_in_java, tmp_path):
    stand_in_java(f"open({str(tmp_path / 'sent')!r}, 'w').write(sys.stdin.read()); print('1 ' * 23)")
    Scorer({1: ["a|||b\nc", "d"]}, "none").score({1: "e\u2028|||f"}, "meteor")
    assert (tmp_path / "sent").read_text() == "SCORE ||| ab c ||| d ||| e f\n"


@pytest.mark.parametrize("metric", ["meteor", "spice"])
@pytest.mark.parametrize(
    ("body", "reason"),
    [("sys.exit('noise\\n' * 50000 + 'java.lang.OutOfMemoryError')", "OutOfMemoryError"), ("print('?')", "each image")],
)
def test_a_failure_loses_no_other_score(stand_in_java, corenlp, caplog, metric, body, reason):
    stand_in_java(body)
    scorer = Scorer(REFERENCES)
    assert scorer.score(RESULTS, ["bleu", metric]) == scorer.score(RESULTS, ["bleu"])
    assert reason in caplog.text
    assert "GB of free memory" in caplog.text


def test_the_command_prints_the_rest_and_then_fails(stand_in_java, tmp_path, capsys):
    stand_in_java("sys.exit(3)")
    for name, content in {"results.json": RESULTS, "references.json": REFERENCES}.items():
        (tmp_path / name).write_text(json.dumps(content))
    files = [str(tmp_path / "results.json"), str(tmp_path / "references.json")]
    assert main(["score", *files, "--metrics", "rouge_l,meteor", "--json"]) == 1
    out, err = capsys.readouterr()
    assert json.loads(out)["rouge_l"] == 0.5
    assert "meteor failed" in err


def test_a_hung_java_is_killed_and_reaped(stand_in_java, tmp_path, monkeypatch, caplog):
    stand_in_java("")
    (tmp_path / "bin" / "java").write_text(f"#!/bin/sh\necho $$ > '{tmp_path}/pid'\nexec /bin/sleep 600\n")
    monkeypatch.setitem(java.TIMEOUTS, "meteor", (1.0, 0.1))
    assert Scorer(REFERENCES).score(RESULTS, "rouge_l,meteor")["rouge_l"] == 0.5
    assert "without an answer" in caplog.text
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.slow
def test_meteor_equals_pycocoevalcap_on_a_random_corpus(real_java, random_corpus):
    from pycocoevalcap.meteor.meteor import Meteor

    words = ["a", "dog", "dogs", "runs", "running", "the", "car", "automobile", "on", "of", "big", "large", "café"]

    def english(text):
        return " ".join(words[int(word[1:]) % len(words)] if word != "new" else word for word in text.split()[:13])

    results, references = random_corpus(5, images=100)
    results = {i: english(text) for i, text in results.items()}
    references = {i: list(map(english, texts)) for i, texts in references.items()}
    folder = java.package_file("meteor")
    before = set(folder.rglob("*"))
    evaluation = Scorer(references).evaluate(results, "meteor")
    assert set(folder.rglob("*")) == before
    overall, each = Meteor().compute_score(references, {i: [text] for i, text in results.items()})
    assert "" in results.values()
    assert evaluation.scores()["meteor"] == pytest.approx(overall)
    assert [scores["meteor"] for scores in evaluation.per_image().values()] == pytest.approx(each)
