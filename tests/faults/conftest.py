import shutil

import pytest
from workspace import Workspace


@pytest.fixture(scope="session")
def furnished(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("workspace"))
    workspace.furnish()
    return workspace.path


@pytest.fixture
def workspace(furnished, tmp_path):
    return Workspace(shutil.copytree(furnished, tmp_path / "a workspace 算子"))
