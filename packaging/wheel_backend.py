"""Builds the wheel with scikit-build-core, and has auditwheel add the shared libraries that it needs."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (  # noqa: F401
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        linked = Path(scratch, build.build_wheel(scratch, config_settings, metadata_directory))
        folder = Path(scratch, "self-contained")
        subprocess.run([sys.executable, "-m", "auditwheel", "repair", "-w", folder, linked], check=True)
        (wheel,) = folder.iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name
