"""The `phasewright` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's default handler would defer Ctrl-C until the native command returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["phasewright", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
