"""The files in a folder of images, or of a table's parts."""

from pathlib import Path

from fieldjax.tables._records import notice


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """All files under `folder` by path, but for hidden ones. Links are followed, but not loops."""
    real = folder.resolve()
    if real in above:
        return []
    shown = (p for p in sorted(folder.iterdir()) if not p.name.startswith((".", "__MACOSX")))
    return [f for p in shown for f in (files_under(p, above | {real}) if p.is_dir() else [p])]


def note_skipped(files: list[Path], why: str) -> None:
    if files:
        notice(f"Skipped {len(files)} file(s) {why}, such as {files[0]}.")
