"""The layout of an evaluation, as text for a terminal and as HTML for a notebook."""

import html
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tdlab.evaluation.result import Diagnostics, Evaluation
    from tdlab.fitting.survey import Interval

_WIDTH = 100
_NARROWEST_COLUMN = 40
_MOST_LISTED, _SIGNIFICANT = 5, 0.05
_VERDICTS = {
    "better": "{} is better than {}",
    "worse": "{} is worse than {}",
    "cannot tell": "This log cannot tell whether {} is better than {}",
}


@dataclass(frozen=True)
class Section:
    """A title over a table or a list. The table's columns in `numeric` are aligned to the right."""

    title: str
    rows: Sequence[Sequence[str]] = ()
    header: Sequence[str] = ()
    numeric: Sequence[int] = ()
    items: Sequence[str] = ()


class Rounding:
    """Writes values to the decimal places that the narrowest interval deserves."""

    def __init__(self, results: Sequence["Evaluation"]) -> None:
        size = max(abs(value) for result in results for value in (result.value, result.logged_value)) or 1.0
        widths = [result.interval[1] - result.interval[0] for result in results if result.interval]
        unit = max(min([size / 10, *widths]), size / 10_000)
        self._places = max(1 - math.floor(math.log10(unit)), 0)
        self._largest = max(1e4 * size, 1e4)

    def value(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "none"
        if abs(value) > self._largest or self._places > 8:
            return f"{value:{sign}.3g}"
        return f"{value:{sign}z,.{self._places}f}"

    def interval(self, interval: "Interval | None", sign: str = "") -> str:
        return " to ".join(self.value(end, sign) for end in interval) if interval else "none"


def verdict(result: "Evaluation") -> str:
    return _VERDICTS[result.verdict].format(result.policy, rival(result))


def rival(result: "Evaluation") -> str:
    return "the baseline" if result.baseline == result.policy else result.baseline or "the logging policy"


def layout(results: Sequence["Evaluation"]) -> list[Section]:
    """The report on one policy, or on several of one log, best first."""
    numbers = Rounding(results)
    reading, log = Section(f"Read: {results[0].diagnostics.reading}"), _log(results[0].diagnostics)
    if len(results) == 1:
        return [reading, _headline(results[0], numbers), *_details(results[0], numbers), log]
    details = [section for result in results for section in _details(result, numbers, f" for {result.policy}")]
    return [reading, _ranking(results, numbers), *details, log]


def _headline(result: "Evaluation", numbers: Rounding) -> Section:
    logged, baseline = ("Logging policy", numbers.value(result.logged_value), ""), result.baseline is not None
    rows = [
        ("New policy", numbers.value(result.value), numbers.interval(result.interval)),
        ("Baseline", numbers.value(result.baseline_value), "") if baseline else logged,
        ("Difference", numbers.value(result.difference, "+"), numbers.interval(result.difference_interval, "+")),
        *[logged] * baseline,
    ]
    header = ("", _quantity(result), "95% interval")
    return Section(verdict(result), rows, header, numeric=[1], items=_needed(result))


def _quantity(result: "Evaluation") -> str:
    return "Reward a step" if result.average else "Value"


def _needed(result: "Evaluation", whose: str = "") -> list[str]:
    if (count := result.episodes_needed) is None:
        return []
    return [
        f"{whose}If the true difference is the one seen, about {count:,} episodes like these would settle it, four "
        f"times in five. The log has {result.diagnostics.episodes:,}."
    ]


def _difference(result: "Evaluation", numbers: Rounding) -> tuple[str, ...]:
    return numbers.value(result.difference, "+"), numbers.interval(result.difference_interval, "+"), result.verdict


def _ranking(results: Sequence["Evaluation"], numbers: Rounding) -> Section:
    first = results[0]
    rows = [
        (
            f"{rank}. {each.policy}",
            numbers.value(each.value),
            numbers.interval(each.interval),
            *_difference(each, numbers),
        )
        for rank, each in enumerate(results, 1)
    ]
    return Section(
        f"Policies by their difference from {first.baseline}"
        if first.baseline
        else f"Policies by value, against the logging policy's {numbers.value(first.logged_value)}",
        rows,
        ("Policy", _quantity(first), "95% interval", "Difference", "95% interval", "Verdict"),
        numeric=[1, 3],
        items=[
            f"The intervals all hold at once. Each verdict compares a policy with {rival(first)}, not the others.",
            *(sentence for each in results for sentence in _needed(each, f"{each.policy}: ")),
        ],
    )


def _segments(result: "Evaluation", numbers: Rounding, suffix: str) -> Section:
    rows = [
        (label, f"{each.diagnostics.episodes:,}", numbers.value(each.value), *_difference(each, numbers))
        for label, each in result.segments.items()
    ]
    if (chance := result.segments_p_value) is None:
        test = "Fewer than two segments have an interval, so they can't be compared."
    else:
        claim = "The gain differs" if chance < _SIGNIFICANT else "The log does not show that the gain differs"
        test = f"{claim} between segments (p {'< 0.0001' if chance < 1e-4 else f'= {chance:.2g}'})."
    items = [f"{test} Their intervals all hold at once."]
    if thin := [label for label, each in result.segments.items() if each.difference_interval is None]:
        items.append(f"No interval, for want of episodes or of any reward: {', '.join(thin)}.")
    header = (str(result.by), "Episodes", _quantity(result), "Difference", "95% interval", "Verdict")
    return Section(f"Segments{suffix}", rows, header, numeric=[1, 2, 3], items=items)


def _details(result: "Evaluation", numbers: Rounding, suffix: str = "") -> Iterator[Section]:
    if result.segments:
        yield _segments(result, numbers, suffix)
    if result.notes:
        yield Section(f"Notes{suffix}", items=result.notes)
    rows = [
        (
            f"{name} (headline)" if name == result.basis else name,
            numbers.value(estimate.value),
            numbers.interval(estimate.interval) if estimate.interval else "",
        )
        for name, estimate in result.estimates.items()
    ]
    names_by_note: dict[str, list[str]] = {}
    for name, estimate in result.estimates.items():
        if estimate.note:
            names_by_note.setdefault(estimate.note, []).append(name)
    notes = [f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]
    header = ("", "Value", "95% interval, for noise alone")
    yield Section(f"Estimators{suffix}", rows, header, numeric=[1], items=notes)
    yield Section(f"Diagnostics{suffix}", [*_support(result, numbers), *_health(result.diagnostics, numbers)])


def _support(result: "Evaluation", numbers: Rounding) -> Iterator[tuple[str, str]]:
    yield "Unsupported", f"{_percent(result.unsupported)} of the policy's episodes take an action not logged there"
    for gap in result.diagnostics.gaps[:_MOST_LISTED]:
        where = "where the log doesn't" if gap.state is None else f"in state {gap.state}"
        yield "", f"{_percent(gap.chance)} take action {gap.action} {where}"
    if result.unsupported and result.worst_case:
        yield "Worst case", f"{numbers.interval(result.worst_case)}, if those episodes could earn anything"
    for name, ends in result.bounds.items():
        yield f"Bound: {name}", f"{numbers.interval(ends, '+')}, added to the difference's interval"
    yield "Possible returns", numbers.interval(result.possible_returns)


def _health(found: "Diagnostics", numbers: Rounding) -> Iterator[tuple[str, str]]:
    if found.effective_episodes is not None:
        yield "Effective episodes", f"{_rounded(found.effective_episodes)} of {found.episodes:,}, once reweighted"
    if found.mean_ratio is not None:
        error = "" if found.mean_ratio_error is None else f", standard error {found.mean_ratio_error:.2g}"
        yield "Mean ratio", f"{found.mean_ratio:.3f}{error} (should be near 1)"
    if found.largest_ratio is not None:
        yield "Largest ratio", _rounded(found.largest_ratio)
    yield "Amplification", f"{_rounded(found.amplification)} (should be near the horizon; far more is nearly singular)"
    if found.disagreement:
        yield "Disagreement", f"{numbers.value(found.disagreement)} between the estimators furthest apart"
    chosen = [
        f"{name.replace('_', ' ')} {value if isinstance(value, str) else _rounded(value)}"
        for name, value in found.settings.items()
    ]
    yield "Chosen from the log", "; ".join(chosen)


def _log(found: "Diagnostics") -> Section:
    rows = [("Rows", f"{found.rows:,}")]
    for reason, numbers in found.dropped.items():
        listed = ", ".join(map(str, numbers[:_MOST_LISTED])) + ", ..." * (len(numbers) > _MOST_LISTED)
        rows.append(("", f"{len(numbers):,} left out: {reason} (row{'s' * (len(numbers) > 1)} {listed})"))
    rows += [
        ("Transitions", f"{found.transitions:,}"),
        ("Episodes", f"{found.episodes:,}"),
        ("Noise measured by", found.sampled_by),
    ]
    return Section("The log", rows)


def _rounded(size: float) -> str:
    return f"{size:,.0f}" if 100 <= size < 1e9 else f"{size:.3g}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def printable(text: str) -> str:
    """One line, with anything that a terminal would obey spelled out."""
    return text if text.isprintable() else repr(text)[1:-1]


def as_text(sections: Sequence[Section]) -> str:
    return "\n\n".join("\n".join(_lines(section)) for section in sections)


def _lines(section: Section) -> Iterator[str]:
    yield printable(section.title)
    table = [[printable(cell) for cell in row] for row in (section.header, *section.rows) if row]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for *cells, last in table:
        padded = [f"{cell:{'>' if at in section.numeric else '<'}{widths[at]}}" for at, cell in enumerate(cells)]
        yield _wrapped("  " + "   ".join(padded) + "   ", last)
    for item in section.items:
        yield _wrapped("  - ", printable(item))


def _wrapped(start: str, text: str) -> str:
    lines = textwrap.wrap(text, max(_WIDTH - len(start), _NARROWEST_COLUMN), break_on_hyphens=False)
    return (start + ("\n" + " " * len(start)).join(lines)).rstrip()


def as_html(sections: Sequence[Section]) -> str:
    # Notebooks typeset what lies between dollar signs, unless one of these classes says not to.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, sections))}</div>'


def _html(section: Section) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if at in section.numeric else "left" for at in range(len(cells)))
        tagged = (
            f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    page = f"<h4>{html.escape(section.title)}</h4>"
    if section.rows:
        head = f"<thead>{row('th', section.header)}</thead>" if section.header else ""
        body = "".join(row("td", cells) for cells in section.rows)
        page += f'<table style="margin-left: 0">{head}<tbody>{body}</tbody></table>'
    if section.items:
        page += f"<ul>{''.join(f'<li>{html.escape(item)}</li>' for item in section.items)}</ul>"
    return page
