name: check

on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:

permissions: {}

defaults:
  run:
    working-directory: "."

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: |
          python -m venv .venv && .venv/bin/pip install --requirement requirements.txt
          .venv/bin/python -m inferstack.toolchain pulumi
      - name: inferstack status and orphans, for each stack and cloud
        run: .venv/bin/python -m inferstack.ci check
        env:
          # The ids of other projects' deployments in the same accounts, which are no orphans.
          OTHER_DEPLOYMENTS: ${{ vars.INFERSTACK_OTHER_DEPLOYMENTS }}
          PULUMI_BACKEND_URL: ${{ secrets.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION || secrets.AWS_REGION || 'us-east-1' }}
          CIVO_TOKEN: ${{ secrets.CIVO_TOKEN }}
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
          CUDO_API_KEY: ${{ secrets.CUDO_API_KEY }}
          KUBECONFIG_CONTENT: ${{ secrets.KUBECONFIG }}
