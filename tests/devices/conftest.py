import itertools

import pytest
from hardware import write


@pytest.fixture
def judged(opcheck, tmp_path):
    """Checks calls as if a device with this environment had made them, and gives the results by id."""
    numbers = itertools.count()

    def run(environment, calls, *options):
        folder = write(tmp_path / f"dump{next(numbers)}", environment, calls)
        return {result["id"]: result for result in opcheck("--input", folder, *options)["results"]}

    return run
