"""The process of the ``gepgpu`` program."""

import atexit
import gc
import sys


def run() -> None:
    # Full collections over the libraries' objects, as they load and at exit, would take a quarter
    # of a small job. Young garbage, which may hold arrays, is collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        from gepgpu.cli.app import main

        main()
    except KeyboardInterrupt:  # before the command line could handle it
        sys.exit(130)


if __name__ == "__main__":
    run()
