PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-slow lint bench ablations

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/capzoo fit --config zoo/xlan.yaml
	$(BIN)/capzoo test
	$(BIN)/capzoo caption docs/pictures/scene.png --model "$$(ls -dt runs/xlan/version_* | head -n 1)"

# Two processes of one thread each: the tests' models are too small to share among threads.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Peers are given by path: make bench ARGS="--xlan ../image-captioning --luo ../ImageCaptioning.pytorch"
bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

# make ablations DATA=path/to/flickr8k
ablations: install
	$(BIN)/python tools/ablations.py "$(or $(DATA),$(error Say where Flickr8k is: make ablations DATA=path/to/flickr8k))" --update docs/ablations.md $(ARGS)
