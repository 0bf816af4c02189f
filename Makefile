PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: tiny serving test test-slow test-gpu test-tpu test-learning lint docs reference benchmark

tiny: $(VENV)/installed-test
	$(BIN)/python launch/train.py --config=configs/tiny.py

serving:
	$(PYTHON) -m venv $(VENV)-serving
	$(VENV)-serving/bin/pip install --quiet --requirement requirements-serving.txt
	$(VENV)-serving/bin/pip install --quiet --no-deps .

test: $(VENV)/installed-test
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: $(VENV)/spacy-model
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m 'slow and not published'

# The tests start several processes, so none of them may take all of the GPU's memory.
test-gpu: $(VENV)/installed-test $(VENV)/installed-cuda
	SPANBERT_TEST_PLATFORM=cuda,cpu XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -n 4 -m gpu

test-tpu: $(VENV)/installed-test $(VENV)/installed-tpu
	$(BIN)/pytest -m tpu

test-learning: $(VENV)/installed-dev
	$(BIN)/pytest -m 'learning or published'

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: $(VENV)/installed-docs
	$(BIN)/mkdocs build --strict

# Writes the pages on the commands and the config keys again, from the source.
reference: $(VENV)/installed-test
	$(BIN)/python -m manual.reference

benchmark: $(VENV)/installed-dev $(VENV)-flax/installed
	$(BIN)/python -m benchmarks.pretraining_step --flax=$(VENV)-flax/bin/python $(ARGUMENTS)

# The last transformers with a Flax BERT, on the same JAX as ours.
$(VENV)-flax/installed: $(VENV)/installed-dev
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'transformers==4.57.*' $$($(BIN)/pip freeze | grep -E '^(jax|flax|optax)==')
	touch $@

$(VENV)/installed-%: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# From conda-forge where micromamba is at hand, and otherwise from spaCy's own releases.
$(VENV)/spacy-model: $(VENV)/installed-dev
	if command -v micromamba; then \
		micromamba create -qy -p $(abspath $(VENV))/conda -c conda-forge --no-deps \
			spacy-model-en_core_web_sm && \
		cp -r $$(find $(VENV)/conda -name 'en_core_web_sm*' -prune) $(VENV)/lib/python3*/site-packages; \
	else $(BIN)/python -m spacy download en_core_web_sm; fi
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
