"""A report as one web page, which needs no other file and runs no script."""

import base64
import html
import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from tdlab.evaluation import Evaluation, report
from tdlab.files import PathLike, replacing
from tdlab.plots import estimates, segments

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 56rem; margin: 2rem auto; }
body { padding: 0 1rem; overflow-wrap: anywhere; }
main h4 { font-size: 1.6rem; line-height: 1.25; border: 0; }
h4 { font-size: 1.15rem; margin: 2rem 0 0.5rem; border-bottom: 1px solid #ddd; }
header { color: #666; font-size: 0.85rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.15rem 1.5rem 0.15rem 0; vertical-align: top; }
th:not(:last-child), td:not(:last-child) { overflow-wrap: normal; }
th { color: #666; font-weight: 600; }
img { width: 100%; margin-top: 1rem; }
</style>
"""


def write_page(path: PathLike, sections: Sequence[report.Section], results: Sequence[Evaluation]) -> None:
    """The sections of a report, with pictures of the results after its headline."""
    reading, headline, *details = sections
    parts = [
        f"{_HEAD}<title>{html.escape(headline.title)}</title>",
        f"<header>{html.escape(reading.title)}</header>",
        f"<main>{report.as_html([headline])}</main>",
        _image(estimates.draw(results), "Estimated values and their intervals"),
        *(_image(segments.draw(each), "The difference in each segment") for each in results if each.segments),
        report.as_html(details),
    ]
    with replacing(path) as draft:
        draft.write_text("\n".join([*parts, "</html>\n"]), encoding="utf-8")


def _image(figure: Figure, description: str) -> str:
    """As an image, a picture's own text can't act on the page."""
    figure.savefig(drawing := io.BytesIO(), format="svg")
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}">'
