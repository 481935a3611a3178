import json
import os
import subprocess
import sys

import pytest
from built import IMPORT_PATH, PROGRAM

sys.path.append(str(IMPORT_PATH))
# Triton reads this as it is imported, which PyTorch may do at any time.
os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=2, help="how many sets of random calls to try")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("seeds")))


@pytest.fixture(scope="session")
def program():
    return PROGRAM


@pytest.fixture(scope="session")
def opcheck():
    """Runs the program, and returns its JSON document."""

    def run(*arguments):
        done = subprocess.run([PROGRAM, *map(str, arguments), "--json", "-"], capture_output=True, text=True)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return run
