"""Write a picture whole or not at all."""

from pathlib import Path

from matplotlib.figure import Figure

from tdlab.errors import InputError
from tdlab.files import PathLike, replacing

_FORMATS = ("png", "svg", "pdf")


def picture_format(path: PathLike) -> str:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise InputError(f"Can't tell what kind of picture {path} is. End its name with .png, .svg or .pdf.")
    return kind


def save(figure: Figure, path: PathLike) -> None:
    kind = picture_format(path)
    with replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=200)
