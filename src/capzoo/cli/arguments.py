"""A first look at the command line, before the real parser runs.

A stored model supplies defaults for that parser, so we must know which model is meant, and what the user overrides.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from capzoo.errors import CapzooError
from capzoo.files import zoo_folder


class Arguments:
    def __init__(self, argv: list[str]) -> None:
        self.argv: list[str] = []  # with each config resolved to a file that exists
        self.configs: list[Path] = []
        self.flags: set[str] = set()  # the keys that were typed, as opposed to those in configs
        self._values: dict[str, list[Any]] = {}
        self._model_config: Path | None = None
        words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
        for previous, word in zip(["", *words], words, strict=False):
            if previous in ("--config", "-c"):
                word = str(self._read_config(word))
            elif word.startswith("--"):
                key, equals, value = word[2:].partition("=")
                self.flags.add(key)
                self._values.setdefault(key, []).extend([value] if equals else [])
            elif previous.startswith("--") and "=" not in previous:
                self._values[previous[2:]].append(word)
            self.argv.append(word)

    def get(self, key: str) -> Any:
        """The last value that a flag or a config gives this dotted key."""
        return (self._values.get(key) or [None])[-1]

    def all(self, key: str) -> list[Any]:
        return [each for value in self._values.get(key, []) for each in (value if isinstance(value, list) else [value])]

    def flag(self, key: str) -> bool:
        return key in self._values and self.get(key) not in (False, "false", "False")

    def refuse(self, flags: Sequence[str], remedy: str) -> None:
        """Refuse flags that would do nothing here. A saved config may hold the same keys."""
        for flag in flags:
            if flag in self.flags:
                raise CapzooError(f"--{flag} does not apply here. {remedy}")

    @property
    def model_class(self) -> str | None:
        return self.get("model") or self.get("model.class_path")

    @property
    def config_name(self) -> str | None:
        """The name of the config that chooses the model, else of the first. A run's own config goes by the run's."""
        config = self._model_config or next(iter(self.configs), None)
        if config and config.name == "config.yaml" and config.absolute().parent.name.startswith("version_"):
            return config.absolute().parents[1].name
        return config.stem if config else None

    def _read_config(self, name: str) -> Path:
        path = Path(name).expanduser()
        if not path.exists() and path.parts[:1] == ("zoo",):
            path = zoo_folder().joinpath(*path.parts[1:])
        if not path.is_file():
            known = ", ".join(sorted(f"zoo/{config.name}" for config in zoo_folder().glob("*.yaml")))
            raise CapzooError(f"There is no config {name}. The built-in ones are {known}.")
        try:
            config = yaml.safe_load(path.read_text(encoding="utf-8-sig"))
        except (yaml.YAMLError, UnicodeDecodeError) as error:
            raise CapzooError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(config, dict):
            raise CapzooError(f"{path} is not a config: it should hold sections such as `model:` and `data:`.")
        earlier_class = self.model_class
        self._note(config, "")
        self.configs.append(path)
        if self.model_class != earlier_class:
            self._model_config = path
        return path

    def _note(self, section: dict[str, Any], prefix: str) -> None:
        for key, value in section.items():
            if isinstance(value, dict):
                self._note(value, f"{prefix}{key}.")
            elif value is not None:
                self._values.setdefault(f"{prefix}{key}", []).append(value)
