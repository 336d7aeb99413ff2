"""What a report is about: the runs, and the photos that all of them are scored on."""

from collections.abc import Sequence
from typing import Any

from capzoo.metrics.comparison import require_seeds
from capzoo.registry.load import resolve_all
from capzoo.report.run_captions import RunCaptions, saved_run
from capzoo.report.sources import data_modules, dataset_path, find_results, read_alone, read_beside
from capzoo.runs import run_of
from capzoo.training.run_logger import read_curves
from capzoo.training.scoring import run_record
from capzoo.training.seen import require_unseen, seen_photos, without_seen


class Subject:
    """Making one reads the dataset and the saved results, so that a mistake in them costs no captioning."""

    def __init__(
        self, paths: Sequence[tuple[str, str]], data: dict[str, Any], split: str | None, prompt: str | None, tiles: bool
    ) -> None:
        found = [(name, find_results(path, split) or path) for name, path in paths]
        saved = [(name, each) for name, each in found if not isinstance(each, str)]
        models = [(name, each) for name, each in found if isinstance(each, str)]
        self.results, self.data, self.split = [each for _, each in saved], data, split or "test"
        stored = resolve_all([path for _, path in models], prompt, tiles)
        modules = data_modules(stored, data) if stored else []
        self._models = [(RunCaptions(name), *rest) for (name, _), *rest in zip(models, stored, modules, strict=True)]
        if modules:
            corpus, self.data = modules[0].corpus, modules[0].options
            self.title, self.examples = f"{corpus.name}, {self.split} split", corpus.splits[self.split]
            captions = read_beside(self.results, modules[0], self.split) if saved else {}
        else:
            self.title = (path.name if (path := dataset_path(data)) else "scenes") + f", {split} split" * bool(split)
            self.examples, captions = read_alone(self.results, data, split)
        self.runs = [saved_run(name, each, captions[each.path]) for name, each in saved]
        left_out = set().union(*(each.left_out for each in self.results))
        notice = f"{len(left_out):,} photos are left out, since a model with saved captions trained on them."
        self.notices = [notice] if left_out else []

    def run_models(self, device: Any, trust_code: bool, decoding: dict[str, Any], include_seen: bool) -> None:
        """Add the models' runs, and keep the examples that every run captioned and, by default, none trained on."""
        built = [stored.build(trust_code=trust_code) for _, stored, _ in self._models]
        for (run, stored, _), model in zip(self._models, built, strict=True):
            model.decoding = model.decoding.updated(**decoding)
            run.record = run_record([stored], model)
            run.curves = read_curves(folder) if (folder := run_of(stored.path)) else []
            self.runs.append(run)
            require_seeds(run.name, [each.record for each in self.runs if each.name == run.name])
        seen: dict[str, set[Any]] = {}
        for (run, stored, data), model in zip(self._models, built, strict=True):
            data.prepare(model.all_inputs, [self.split], model.to(device).device)
            seen.setdefault(run.name, set()).update(seen_photos([stored.provenance], data, self.split) or ())
            if not include_seen:
                require_unseen(data.examples[self.split], set().union(*seen.values()))
            run.caption_with(model, data, self.split)
        captioned = [e for e in self.examples if all(str(e.id) in run.explanations for run in self.runs)]
        self.examples, notice = without_seen(captioned, seen, include_seen)
        self.notices += [notice] if notice else []
        for run, _, _ in self._models:
            run.record["seen_in_training"] = sum(example.id in seen[run.name] for example in self.examples)
