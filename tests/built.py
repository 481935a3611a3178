"""The program under test. OPCHECK names another build's."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAM = Path(os.environ.get("OPCHECK", ROOT / "build" / "opcheck")).absolute()
IMPORT_PATH = PROGRAM.parent / "python"  # The package, beside the extension module of that build
