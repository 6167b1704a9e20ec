"""Reads which call was what, from a table as people save it or from a folder for each label."""

from __future__ import annotations

import codecs
import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from ..amd import AMDCategory
from .audio import SUFFIXES

MAX_BYTES = 20_000_000
MAX_CALLS = 100_000
ANY_MACHINE = "machine"

_TWILIO = {
    "machine-start": ANY_MACHINE,
    "machine-end-beep": "machine-vm",
    "machine-end-silence": "machine-vm",
    "machine-end-other": "machine-vm",
    "fax": "machine-fax",
    "unknown": "uncertain",
}
_LABELS = {c.value: c.value for c in AMDCategory} | {ANY_MACHINE: ANY_MACHINE} | _TWILIO
_LABEL_COLUMNS = ("label", "answeredby")
_HEADER_WITHIN = 50  # rows


@dataclass(frozen=True)
class Labelled:
    name: str
    path: Path
    label: str

    def accepts(self, category: AMDCategory) -> bool:
        return category.value == self.label or category.value.startswith(f"{self.label}-")


def read_labels(path: Path) -> list[Labelled]:
    try:
        calls = _from_folders(path) if path.is_dir() else _from_table(path)
        if not 0 < len(calls) <= MAX_CALLS:
            raise ValueError(f"it lists {len(calls):,} calls; it must list 1 to {MAX_CALLS:,}")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    return calls


def _label(text: str, where: str) -> str:
    name = re.sub(r"[\s_\u2010-\u2015-]+", "-", text.strip().lower())
    if name not in _LABELS:
        raise ValueError(f"{where}: unknown label {text[:40]!r}; use {', '.join(_LABELS)}")
    return _LABELS[name]


def _from_folders(root: Path) -> list[Labelled]:
    names = sorted(path.relative_to(root) for path in root.glob("*/**/*") if path.is_file())
    calls = [
        Labelled(name.as_posix(), root / name, _label(name.parts[0], "a folder's name"))
        for name in names
        if name.suffix.lower() in (*SUFFIXES, ".json")
        and not any(part.startswith((".", "__MACOSX")) for part in name.parts)
    ]
    return (
        calls if calls or not (root / "labels.csv").exists() else _from_table(root / "labels.csv")
    )


def _from_table(path: Path) -> list[Labelled]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"a labels file may have at most {MAX_BYTES:,} bytes")
    text = _decode(path.read_bytes())
    for delimiter in ",;\t|":
        rows = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        for _, row in zip(range(_HEADER_WITHIN), rows, strict=False):
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
            label = next((names.index(name) for name in _LABEL_COLUMNS if name in names), None)
            if "file" in names and label is not None:
                calls, width = [], len(names)
                for cells in rows:
                    padded = [*map(_cell, cells), *[""] * width]
                    name, said = padded[names.index("file")], padded[label]
                    if (name or said) and cells != row:  # files joined end to end repeat a header
                        calls.append(_call(path.parent, rows.line_num, name, said))
                return calls
    raise ValueError("there is no header row with the columns 'file' and 'label'")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")  # what Excel on Windows calls CSV


def _cell(text: str) -> str:
    return text.strip().strip('"\u200b\ufeff\x1a').strip()


def _call(folder: Path, line: int, name: str, label: str) -> Labelled:
    if not name:
        raise ValueError(f"line {line}: the file's name is missing")
    return Labelled(name, _find(folder / name.replace("\\", "/")), _label(label, f"line {line}"))


def _find(path: Path) -> Path:
    """The file, also if its name was typed in another case, as Windows and macOS allow."""
    try:
        if path.exists() or path.parent == path:
            return path
        folder = _find(path.parent)
        alike = [other for other in folder.iterdir() if other.name.lower() == path.name.lower()]
    except (OSError, RecursionError):
        return path
    return alike[0] if len(alike) == 1 else path
