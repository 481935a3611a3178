"""The worker that opcheck starts, as `python __main__.py KIND ARGUMENT`. It is not for use by hand."""

import os
import sys


def main() -> None:
    # A script's own folder leads the import path. The package's takes its place, so no install is needed.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    sys.path.insert(0, os.path.dirname(os.path.dirname(here)))

    # By its file, since importing the package may need NumPy, whose absence must be told over this channel.
    from runpy import run_path

    channel = run_path(os.path.join(here, "channel.py"))["Channel"]()
    try:
        import numpy  # noqa: F401
    except ImportError as error:
        channel.refuse(
            f"{sys.executable} cannot import numpy ({error}). Name another interpreter with --python"
        )
        return

    from opcheck.replay.worker import serve

    serve(channel, *sys.argv[1:])


if __name__ == "__main__":
    main()
