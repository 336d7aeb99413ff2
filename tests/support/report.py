"""Report pages of made-up captions, which need no model."""

from capzoo.metrics.scorer import Scorer
from capzoo.report.page import render


def write_page(path, title, runs, examples, metrics=("bleu", "rouge_l"), tokenizer="ptb"):
    scorer = Scorer({example.id: example.captions for example in examples}, tokenizer)
    path.write_text(render(title, runs, examples, scorer, metrics, runs[0].name, len(examples)), encoding="utf-8")
    return path
