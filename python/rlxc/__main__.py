"""The `rlxc` command, which is inside the extension module."""

import os
import signal
import sys

from rlxc import _native


def main() -> int:
    # As for any other program: Python's handlers would wait for the command to return.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    return _native.command_line([os.fsencode(argument) for argument in sys.argv])


if __name__ == "__main__":
    sys.exit(main())
