"""What the command asks of OpenMP and of the scheduler, and what it leaves alone."""

import os
import subprocess
import sys

import pytest

from fastood.system.sharing import SPIN_KEY, SPINS, brief_spinning
from tests.support import ROOT


def python(code, **environment):
    clean = {key: value for key, value in os.environ.items() if key not in (SPIN_KEY, "OMP_WAIT_POLICY")}
    return subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=clean | environment, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "import sys; from fastood.cli import main; sys.argv[1:] = ['eval', 'no-such-run']; main()",
        "import fastood; fastood.Recipe.from_yaml('cifar10/erm'); fastood.fit",
    ],
    ids=["command", "python"],
)
def test_openmp_is_loaded_with_brief_spinning(code):
    assert f"{SPIN_KEY} = '{SPINS}'" in python(code, OMP_DISPLAY_ENV="verbose").stderr


@pytest.mark.parametrize("given", [{}, {SPIN_KEY: "7"}, {"OMP_WAIT_POLICY": "active"}], ids=str)
def test_the_user_s_own_choice_stands_and_nothing_is_left_behind(monkeypatch, given):
    monkeypatch.setattr(os, "environ", dict(given))
    with brief_spinning():
        assert os.environ == (given or {SPIN_KEY: str(SPINS)})
    assert os.environ == given


def test_short_turns_keep_a_process_s_niceness():
    code = "import os, fastood.system.sharing as s; n = os.nice(3); s.ask_for_short_turns()"
    assert python(f"{code}; print(os.nice(0) - n)").stdout.strip() == "0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "unused"),
    [
        (
            "fastood.training.fit, fastood.reporting.summary",
            "sklearn scipy.stats pandas pyarrow timm fastood.detector",
        ),
        ("fastood.evaluation.reevaluate", "sklearn scipy.stats torch._dynamo"),
        ("fastood.detector.detector", "sklearn matplotlib numba torch._dynamo"),
        ("fastood.reporting.formats, fastood.analysis.study", "sklearn scipy.stats torch"),
    ],
)
def test_a_command_does_not_load_the_slow_libraries_that_it_has_no_use_for(module, unused):
    done = python(f"import sys, {module}; print([each for each in {unused.split()} if each in sys.modules])")
    assert done.stdout.strip() == "[]", done.stderr
