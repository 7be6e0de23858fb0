"""The results as Markdown tables and as a plot."""

import itertools
from pathlib import Path

from contrib.bench.harness import Row


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cell(row: Row, name: str) -> str:
    ratio = f" ({row.ratios[name]:.2f}×)" if name in row.ratios else ""
    return _number(row.values[name]) + ratio


def tables(rows: list[Row]) -> str:
    """One table for each run of rows with the same contenders."""
    lines = []
    for (subject, names), group in itertools.groupby(rows, lambda r: (r.subject, list(r.values))):
        lines += ["", f"| {subject} | unit | {' | '.join(names)} |",
                  "|---|---|" + "--:|" * len(names)]
        lines += [f"| {row.title} | {row.unit} | {' | '.join(_cell(row, n) for n in names)} |"
                  for row in group]
    return "\n".join(lines)


def plot(rows: list[Row], names: list[str], file: Path) -> None:
    """A panel for each wall time and size that all of `names` have. The last name is ours."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "stockade", "font.size": 9})
    shown = [row for row in rows if list(row.values) == names and row.unit in ("ms", "KiB")]
    columns = 3
    lines = max(1, -(-len(shown) // columns))
    figure = Figure(figsize=(11, lines * (0.5 + 0.27 * len(names))), layout="constrained")
    for index, row in enumerate(shown):
        axes = figure.add_subplot(lines, columns, index + 1)
        values = list(row.values.values())
        bars = axes.barh(names, values, color=["#a8b0b8"] * (len(names) - 1) + ["#1f6feb"])
        axes.bar_label(bars, [f"{_number(value)} {row.unit}" for value in values], padding=3)
        axes.set_title(row.title.replace("`", ""), loc="left", fontsize=9, fontweight="bold")
        axes.set(xlim=(0, max(values) * 1.35), xticks=[], frame_on=False)
        axes.tick_params(left=False)
        axes.invert_yaxis()
    figure.savefig(file, metadata={"Date": None})
