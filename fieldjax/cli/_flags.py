"""The commands and their flags, and the help made from them."""

import dataclasses
from collections.abc import Sequence

from absl import flags

FLAGS = flags.FlagValues()  # our own, so that no other library's flags show or clash
FLAGS.set_gnu_getopt()

flags.DEFINE_string("label", None, "COLUMN: the class of each row.", flag_values=FLAGS)
flags.DEFINE_string("field", None, "COLUMN,...: who or what made each row.", flag_values=FLAGS)
flags.DEFINE_string("ignore", None, "COLUMN,...: columns that are not features.", flag_values=FLAGS)
flags.DEFINE_enum(
    "model",
    None,
    ["field", "ncm", "qdf", "csc", "sgmrf"],
    "NAME: the classifier (field, or csc for images).",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "class_mix",
    None,
    "MIX: of each field, as auto, as_trained or LABEL=SHARE,...",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "cues", None, "NAME,...: for images, some of dxdy1, dxdy2, dxdy4, colour.", flag_values=FLAGS
)
flags.DEFINE_string(
    "known", None, "COLUMN: labels for some rows, to learn from.", flag_values=FLAGS
)
flags.DEFINE_bool("proba", False, "Also write each class's probability.", flag_values=FLAGS)
flags.DEFINE_integer(
    "folds", 5, "N: how many ways to hold out (5).", lower_bound=2, flag_values=FLAGS
)
flags.DEFINE_bool("json", False, "Print the figures as JSON.", flag_values=FLAGS)
flags.DEFINE_string("report", None, "FILE: also write a page of HTML.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "FILE: where to write.", flag_values=FLAGS)


@dataclasses.dataclass(frozen=True)
class Command:
    arguments: tuple[str, ...]
    summary: str
    flags: tuple[str, ...] = ()


_TRAINING = "label", "field", "ignore", "model", "class_mix", "cues"
COMMANDS = {
    "demo": Command((), "Compare the methods on new speakers' vowels."),
    "evaluate": Command(
        ("DATA",), "Measure the gain on held-out fields.", (*_TRAINING, "folds", "json", "report")
    ),
    "fit": Command(("TRAIN",), "Train a model and save it to --out.", (*_TRAINING, "out")),
    "predict": Command(
        ("MODEL", "INPUT"), "Label the rows, as CSV.", ("field", "known", "proba", "out")
    ),
    "transform": Command(
        ("MODEL", "INPUT"), "Remove each field's style from the rows.", ("field", "known", "out")
    ),
}


def help_text(command: str | None) -> str:
    """The help of one command, or of all."""
    shown = {command: COMMANDS[command]} if command in COMMANDS else COMMANDS
    lines = ["fieldjax classifies rows that come in groups, and adapts to each new source.", ""]
    for name, about in shown.items():
        lines.append(f"  fieldjax {' '.join([name, *about.arguments]):24}{about.summary}")
    lines.append("")
    for name in dict.fromkeys(flag for about in shown.values() for flag in about.flags):
        flag = FLAGS[name]
        value, _, text = flag.help.split(">: ")[-1].rpartition(": ")
        choices = "|".join(getattr(flag.parser, "enum_values", ()))
        usage = f"--{name}={choices or value}" if value else f"--{name}"
        lines.append(f"  {usage:32} {text[0].upper()}{text[1:]}")
    lines += ["", "Tables are CSV, TSV or Parquet files with a header row."]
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
    return command, arguments
