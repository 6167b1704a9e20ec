PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find amd plugin fake_llm -type f -not -path '*/__pycache__/*'))
# A strict editable install is a tree of links, so a new or removed file needs a reinstall.
LINKED := $(VENV)/.linked-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: demo test lint bench setup clean

demo: setup
	$(BIN)/pickup detect examples/calls/*.wav
	$(BIN)/python examples/scripted_call.py

test: lint
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p livekit.plugins.pickup
	$(BIN)/lint-imports

bench: setup
	$(BIN)/pip install -q piper-tts
	$(BIN)/python benchmarks/side_by_side.py --write

setup: $(LINKED)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --upgrade pip
	$(BIN)/pip install -q -e '.[dev]' --config-settings editable_mode=strict
	$(BIN)/python -c 'from livekit.plugins import pickup; pickup.download_files()' \
		|| echo 'The crisis model could not be fetched: crisis detection will use phrases alone.'
	touch $@

$(LINKED): $(VENV)/.installed
	$(BIN)/pip install -q --no-deps -e . --config-settings editable_mode=strict
	rm -f $(VENV)/.linked-*
	touch $@

clean:
	rm -rf $(VENV) build dist *.egg-info
