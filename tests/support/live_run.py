"""`make live`, pointed at a stand-in."""

import json
import subprocess
import sys

from tests.support.project import ROOT, isolated_environment


def live_run(folder, target, environment, *options, settings=None):
    """The finished process, and its report if it wrote one."""
    pairs = [f"--set={key}={value}" for key, value in (settings or {}).items()]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.live", target, f"--folder={folder}/live", *pairs, *options],
        cwd=ROOT,
        env=isolated_environment(folder) | {"CI": "", "HF_HUB_OFFLINE": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=850,
    )
    assert "Traceback" not in done.stderr, done.stderr
    reports = [json.loads(path.read_text()) for path in folder.glob("live/*/report.json")]
    return done, next(iter(reports), None)


def outcomes(report):
    return {step["step"]: step["passed"] for step in report["steps"]}
