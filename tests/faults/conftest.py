import shutil

import pytest
from desk import Desk


@pytest.fixture(scope="session")
def furnished(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("desk"))
    desk.furnish()
    return desk.path


@pytest.fixture
def desk(furnished, tmp_path):
    return Desk(shutil.copytree(furnished, tmp_path / "a desk 算子"))
