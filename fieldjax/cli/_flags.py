"""The commands and their flags, and the help made from them."""

import dataclasses
import textwrap
from collections.abc import Sequence

from absl import flags

FLAGS = flags.FlagValues()  # our own, so that no other library's flags show or clash
FLAGS.set_gnu_getopt()

COVERAGE = 0.9  # of the prediction sets that `evaluate` and `score` judge

# Each help starts with what the flag's value is, up to a colon.
_TEXTS = {
    "label": "COLUMN: the class of each row.",
    "target": "COLUMN: a number to predict, in place of --label.",
    "field": "COLUMN,...: who or what made each row, the outermost first.",
    "hold_out": "COLUMN: which of --field to hold out, if not the first.",
    "ignore": "COLUMN,...: columns that are not features.",
    "categorical": "COLUMN,...: columns whose numbers stand for categories.",
    "time": "COLUMN: the time of each row, to use their order.",
    "class_mix": "MIX: of each field, as auto, as_trained, one_class or LABEL=SHARE,...",
    "cues": "NAME,...: for images, some of dxdy1, dxdy2, dxdy4, colour.",
    "evidence": "COLUMN,...: a model's stored probabilities by class, or its predictions.",
    "bounds": "LOW,HIGH: of the target. Either may be left empty.",
    "positive": "LABEL: of two classes, the one whose recall is the sensitivity.",
    "known": "COLUMN: labels or targets for some rows, to learn from.",
    "profiles": "FILE: from the profile command, for fields to start from.",
    "keep": "COLUMN,...: columns to write beside the results, such as ids.",
    "report": "FILE: also write a page of HTML.",
    "out": "FILE: where to write.",
    "missing": "TEXT,...: what marks a gap, besides an empty cell. chol:0 is for one column.",
    "encoding": "NAME: of a text file that is not Unicode, such as cp1251.",
    "sheet": "NAME: of a workbook.",
}
_SWITCHES = {
    "ordered": "Each field's rows come in time order.",
    "proba": "Also write each class's probability.",
    "novelty": "Also write how unlike every class each row is.",
    "keep_all": "Use even what looks like totals, a row counter or a misspelling.",
    "drop_unlabelled": "Leave out the rows without a label or a target.",
    "trust_evidence": "Skip the test that the model of --evidence never saw these rows.",
    "json": "Print the figures as JSON.",
}
for _name, _help in _TEXTS.items():
    flags.DEFINE_string(_name, None, _help, flag_values=FLAGS)
for _name, _help in _SWITCHES.items():
    flags.DEFINE_bool(_name, False, _help, flag_values=FLAGS)
flags.DEFINE_enum(
    "model",
    None,
    ["field", "ncm", "qdf", "csc", "sgmrf"],
    "NAME: the classifier (field, or csc for images).",
    flag_values=FLAGS,
)
flags.DEFINE_enum(
    "on_unfamiliar",
    "raise",
    ["raise", "predict"],
    "WHAT: to do with a field or a target far outside the rest (raise).",
    flag_values=FLAGS,
)
flags.DEFINE_integer("folds", 5, "N: how many ways to hold out (5).", 2, flag_values=FLAGS)
flags.DEFINE_integer("n", 5, "N: how many rows of each field (5).", 1, flag_values=FLAGS)
flags.DEFINE_float(
    "coverage", None, "SHARE: of prediction sets or intervals, such as 0.9.", flag_values=FLAGS
)
flags.register_validator(
    "coverage",
    lambda share: share is None or 0 < share < 1,
    "it must lie between 0 and 1, as 0.9 does",
    flag_values=FLAGS,
)


@dataclasses.dataclass(frozen=True)
class Command:
    arguments: tuple[str, ...]
    summary: str
    flags: tuple[str, ...] = ()


_TABLE = "missing", "encoding", "sheet", "keep_all"
_TRAINING = (
    "label",
    "target",
    "field",
    "ignore",
    "categorical",
    "time",
    "ordered",
    "model",
    "class_mix",
    "cues",
    "evidence",
    "trust_evidence",
    "bounds",
    "drop_unlabelled",
    "on_unfamiliar",
)
_SCORING = "positive", "coverage", "json", "report"
_LABELLED = "label", "target", "field", "drop_unlabelled"
_PROFILING = "field", "known", "evidence", "on_unfamiliar", "out", *_TABLE
_APPLYING = "profiles", *_PROFILING
COMMANDS = {
    "demo": Command((), "Compare the methods on new speakers' vowels."),
    "evaluate": Command(
        ("DATA",),
        "Measure the gain on held-out groups.",
        (*_TRAINING, "folds", "hold_out", *_SCORING, *_TABLE),
    ),
    "fit": Command(("TRAIN",), "Train a model and save it to --out.", (*_TRAINING, "out", *_TABLE)),
    "predict": Command(
        ("MODEL", "INPUT"),
        "Label the rows, as CSV.",
        ("keep", "proba", "coverage", "novelty", *_APPLYING),
    ),
    "score": Command(
        ("MODEL", "DATA"),
        "Measure a saved model on labelled rows.",
        (*_LABELLED, "evidence", "profiles", "on_unfamiliar", *_SCORING, *_TABLE),
    ),
    "transform": Command(("MODEL", "INPUT"), "Remove each field's style from the rows.", _APPLYING),
    "diagnose": Command(("MODEL", "INPUT"), "Say how each field differs, as CSV.", _APPLYING),
    "suggest": Command(
        ("MODEL", "INPUT"), "List the rows most worth labelling.", ("n", "keep", *_APPLYING)
    ),
    "profile": Command(
        ("MODEL", "INPUT"), "Save what is learned about each source to --out.", _PROFILING
    ),
}
_FIRST_FLAGS = "label", "target", "field", "ignore", "time", "keep", "proba", "report", "out"


def help_text(command: str | None) -> str:
    """The help of one command, or a screenful on all of them."""
    shown = {command: COMMANDS[command]} if command in COMMANDS else COMMANDS
    lines = ["fieldjax classifies rows that come in groups, and adapts to each new source.", ""]
    for name, about in shown.items():
        lines.append(f"  fieldjax {' '.join([name, *about.arguments]):24}{about.summary}")
    lines.append("")
    for name in COMMANDS[command].flags if command in COMMANDS else _FIRST_FLAGS:
        flag = FLAGS[name]
        value, _, text = flag.help.split(">: ")[-1].rpartition(": ")
        choices = "|".join(getattr(flag.parser, "enum_values", ()))
        usage = f"--{name}={choices or value}" if value else f"--{name}"
        lines.append(f"  {usage:32} {text[0].upper()}{text[1:]}")
    if command not in COMMANDS:
        others = ", ".join(f"--{name}" for name in FLAGS if name not in _FIRST_FLAGS)
        lines += ["", *textwrap.wrap(f"fieldjax COMMAND --help also explains {others}.", 90)]
    lines += ["", "Tables are CSV, TSV, .xlsx or Parquet files, or folders of Parquet parts."]
    return "\n".join([*lines, "A folder of images, with a subfolder for each class, works too."])


def parse(argv: Sequence[str]) -> tuple[str, list[str]]:
    """Sets FLAGS, and returns the command and its arguments."""
    FLAGS.unparse_flags()
    command, *arguments = FLAGS(["fieldjax", *argv])[1:] or [""]
    if command not in COMMANDS:
        raise flags.Error(f"The command must be one of {', '.join(COMMANDS)}, not {command!r}.")
    about = COMMANDS[command]
    if len(arguments) != len(about.arguments):
        raise flags.Error(f"Usage: fieldjax {' '.join([command, *about.arguments])} [flags].")
    for name in FLAGS:
        if FLAGS[name].present and name not in about.flags:
            raise flags.Error(f"--{name} does not apply to {command}.")
    if FLAGS.label and FLAGS.target:
        raise flags.Error("Give --label for classes or --target for a number, and not both.")
    return command, arguments
