"""The program under test. OPCHECK names another build's."""

import os
from pathlib import Path

PROGRAM = Path(os.environ.get("OPCHECK", Path(__file__).parents[1] / "build" / "opcheck")).absolute()
