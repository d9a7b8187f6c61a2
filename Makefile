ENV ?= Walker2DBulletEnv-v0
STEPS ?=
SEED ?= 0
PIPELINE ?= direct
OUT ?= runs/$(subst :,-,$(notdir $(ENV)))-seed$(SEED)$(if $(filter direct,$(PIPELINE)),,-$(firstword $(subst :, ,$(PIPELINE))))
# The fast preset is tuned for a budget of its own, and a run that has started keeps the preset that it has.
PRESET ?= $(if $(STEPS)$(filter --algo% --set --engine%,$(ARGS))$(wildcard $(OUT)/run.json),,fast)
ARGS ?=

BIN := .venv/bin
INSTALLED := .venv/.installed
DEV := .venv/.installed-dev

.PHONY: help install train deeprm test test-slow test-scores test-containers test-yarn test-kubernetes test-connect test-spark35 lint docs bench chaos chaos-hosts chaos-cuts large-jobs soak pack

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-18s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## Build .venv with rlspark in it

$(INSTALLED): setup.cfg
	@scripts/make-venv .venv -e .
	@$(BIN)/python -m compileall -q rlspark
	@touch $@

$(DEV): $(INSTALLED)
	@scripts/make-venv .venv -e '.[dev]'
	@touch $@

train: $(INSTALLED) ## Train a robot and evaluate it (ENV, STEPS, PRESET, SEED, PIPELINE, OUT, ARGS)
	$(BIN)/rlspark train '$(ENV)' $(STEPS:%=--steps %) $(PRESET:%=--preset %) --seed $(SEED) --pipeline '$(PIPELINE)' --out '$(OUT)' --resume $(ARGS)
	$(BIN)/rlspark eval '$(OUT)' --episodes 20

deeprm: $(INSTALLED) ## Train DeepRM, compare it with the heuristics and draw the figures
	$(BIN)/rlspark deeprm train --out runs/deeprm --resume
	$(BIN)/rlspark deeprm compare runs/deeprm

test: $(DEV) ## Run the tests
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-slow: $(DEV) ## Run the tests that take minutes each
	$(BIN)/pytest -m slow $(ARGS)

test-scores: $(DEV) ## Train robots, ES, ARS, averaging and DeepRM at full length, and check their scores
	$(BIN)/pytest -m scores -s $(ARGS)

test-containers: $(DEV) ## Build the image and train in containers (needs Docker or Podman)
	$(BIN)/pytest -m containers $(ARGS)

test-yarn: $(DEV) ## Start YARN and HDFS, and follow docs/clusters.md on them
	$(BIN)/pytest tests/platforms -m platforms -k yarn $(ARGS)

test-kubernetes: $(DEV) ## The same on Kubernetes (needs root, Podman and micromamba)
	$(BIN)/pytest tests/platforms -m platforms -k kubernetes $(ARGS)

test-connect: $(DEV) ## The same on a Spark Connect server
	$(BIN)/pytest tests/platforms -m platforms -k connect $(ARGS)

test-spark35: ## Run the runtime's tests on PySpark 3.5
	@scripts/make-venv .venv-spark35 -e . 'pyspark==3.5.*' pytest pytest-timeout hypothesis
	.venv-spark35/bin/pytest tests/runtime $(ARGS)

lint: $(DEV) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED) ## Build docs/reference.md from the docstrings
	$(BIN)/python -m scripts.reference

bench: $(INSTALLED) ## Measure rlspark beside its peers (ARGS=--quick for under 5 minutes)
	$(BIN)/python -m scripts.bench $(ARGS)

chaos: $(INSTALLED) ## Inject over a thousand faults into every algorithm, and compare the weights
	$(BIN)/python -m scripts.chaos $(ARGS)

chaos-hosts: $(INSTALLED) ## Train on eight hosts that add gradients among themselves, and break them in mid-sum
	$(BIN)/python -m scripts.chaos.hosts

chaos-cuts: $(INSTALLED) ## Cut nodes off during ten trainings, and time the recovery
	$(BIN)/python -m scripts.chaos.cuts $(ARGS)

large-jobs: $(INSTALLED) ## Train each algorithm at ten times its usual size, under a cap on memory
	$(BIN)/python -m scripts.large_jobs $(ARGS)

soak: $(INSTALLED) ## Check that memory stays flat over a million tasks (PIPELINE)
	$(BIN)/python -m scripts.soak '$(PIPELINE)'

pack: $(INSTALLED) ## Pack the Python environment for spark-submit --archives
	$(BIN)/python scripts/pack-environment $(ARGS)
