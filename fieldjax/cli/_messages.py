"""What the command says on standard error, in the words of its flags."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from fieldjax.cli._cache import drop_damaged_entry

# The library's messages name Python's arguments.
_AS_FLAGS = {
    r"""on_unfamiliar=["']predict["']""": "--on_unfamiliar=predict",
    r"^y(?= is -1 | holds one )": "--label",
    r"^y(?= has -?\d)": "--target",
    r"(?<=eave those rows )out": "out with --missing=COLUMN:VALUE and --drop_unlabelled",
    r"check_leakage=False": "--trust_evidence",
    r"evidence=|^evidence(?= )": "--evidence",
    r"positive=": "--positive",
    r"hold_out=": "--hold_out",
    r"ordered=True": "--ordered",
    r"time_column=?": "--time",
    r"field_column=?|groups=": "--field",
    r"class_mix": "--class_mix",
    r"predict_set|predict_interval": "--coverage",
    r"^novelty(?= needs)": "--novelty",
    r"^known(?= has )": "--known",
}
_QUOTED = r"(?<!\w)'[^']*'"  # the user's own text, which stays as it is


def in_flags(message: str) -> str:
    """`message`, with flags for the arguments that it names."""
    flags, arguments = list(_AS_FLAGS.values()), "|".join(f"({text})" for text in _AS_FLAGS)
    return re.sub(
        rf"{_QUOTED}|(?<![\w/.-])(?:{arguments})(?!\.?\w)",
        lambda found: flags[found.lastindex - 1] if found.lastindex else found[0],
        message,
    )


def tell(message: object) -> None:
    """Prints one line on standard error, above any progress bar. Only a list takes more."""
    text = re.sub(r"[\r\n]+(?!- )", " ", str(message).strip())
    tqdm.write(f"fieldjax: {text}", sys.stderr)


@contextlib.contextmanager
def notices() -> Iterator[None]:
    """Within this block, each warning is told once, however many folds or calls repeat it."""
    told = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if not drop_damaged_entry(str(message)) and str(message) not in told:
            told.add(str(message))
            tell(f"note: {in_flags(str(message))}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", r"\w+ got no groups")  # the commands speak of --field
        warnings.showwarning = show
        yield
