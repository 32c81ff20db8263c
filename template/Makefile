.PHONY: setup up down

setup:
	@test -x .venv/bin/inferstack || { rm -rf .venv && python3 -m venv .venv && .venv/bin/pip install -qr requirements.txt; }
	@.venv/bin/inferstack setup

up: setup
	@.venv/bin/pulumi up --yes --skip-preview --stack local
	@.venv/bin/inferstack status --stack local --try

down: setup
	@.venv/bin/pulumi destroy --yes --skip-preview --stack local
