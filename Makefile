PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_VENV ?= .venv-oldest

.PHONY: install demo docs test test-slow test-oldest lint bench ablations zoo

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(VENV)/.docs-installed: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@

# The manual as a site, in site/. A broken link or anchor fails the build.
docs: $(VENV)/.docs-installed
	$(BIN)/mkdocs build

demo: install
	$(BIN)/capzoo fit --config zoo/xlan.yaml
	$(BIN)/capzoo test
	$(BIN)/capzoo caption docs/pictures/scene.png --model "$$(ls -dt runs/xlan/version_* | head -n 1)"

# Two processes of one thread each: the tests' models are too small to share among threads.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(VENV)/.docs-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

# The quick tests, with each dependency at the lowest version that pyproject.toml allows. Those need Python 3.11.
test-oldest:
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(PYTHON) tools/oldest.py > $(OLDEST_VENV)/constraints.txt
	$(OLDEST_VENV)/bin/pip install --quiet --no-compile --constraint $(OLDEST_VENV)/constraints.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 $(OLDEST_VENV)/bin/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench DATA=path/to/photos. ARGS names the peers: see docs/speed.md.
bench: install
	$(BIN)/python -m benchmarks.table "$(or $(DATA),$(error Say where some photos are: make bench DATA=path/to/photos))" $(ARGS)

# make ablations DATA=path/to/flickr8k
ablations: install
	$(BIN)/python tools/ablations.py "$(or $(DATA),$(error Say where Flickr8k is: make ablations DATA=path/to/flickr8k))" --update docs/ablations.md $(ARGS)

# Every architecture on equal terms: make zoo DATA=path/to/coco
zoo: install
	$(BIN)/python tools/zoo_comparison.py "$(or $(DATA),$(error Say where the dataset is: make zoo DATA=path/to/coco))" $(ARGS)
