"""The entry point: help, exit codes, and no traceback for a refusal."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from absl import flags

import fieldjax
from fieldjax.cli._cache import cache_compilations
from fieldjax.cli._flags import help_text, parse
from fieldjax.cli._messages import in_flags, notices, tell
from fieldjax.core._progress import showing_progress


def run(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit code."""
    if not argv or argv[0] == "help" or {"-h", "--help", "--helpfull"} & set(argv):
        print(help_text(next((word for word in argv if word != "help"), None)))
        return 0
    if "--version" in argv:
        print("fieldjax", fieldjax.__version__)
        return 0
    try:
        command, arguments = parse(argv)
        from fieldjax.cli import _commands  # after the flags, because JAX loads slowly

        with notices(), showing_progress():
            getattr(_commands, command)(*arguments)
    except flags.Error as error:
        tell(f"{str(error).rstrip('.')}. See fieldjax --help.")
        return 2
    except BrokenPipeError:  # as in `fieldjax predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        tell(f"{error.filename}: {error.strerror}." if error.filename else error)
        return 1
    except (ValueError, MemoryError) as error:
        tell(in_flags(str(error)))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    cache_compilations()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that scratch files are removed
    # Imports and tracing make a million objects that all stay alive. Searching them for cycles,
    # on the way and again at exit, would take a fifth of a short command's time.
    gc.set_threshold(1_000_000)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
