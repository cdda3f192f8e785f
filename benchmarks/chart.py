"""The chart: a row for each condition, with a dot for each query and a bar at their geometric mean."""

from pathlib import Path
from statistics import geometric_mean


def draw(speedups: dict[str, dict[str, dict[str, float]]], path: Path) -> None:
    """By suite, condition and query."""
    import matplotlib  # slow, and only publishing needs it
    from matplotlib.figure import Figure

    rows = {label: list(each.values()) for suite in speedups.values() for label, each in suite.items()}
    figure = Figure(figsize=(8, 0.9 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="0.4", linewidth=1)
    for row, values in enumerate(rows.values()):
        axes.plot(values, [row] * len(values), "o", color="tab:blue", alpha=0.45, markeredgewidth=0)
        axes.plot(geometric_mean(values), row, "|", color="black", markersize=16, markeredgewidth=2)
    axes.set_yticks(range(len(rows)), [f"{label}: {geometric_mean(values):.1f}x" for label, values in rows.items()])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed beside the peer's. Dots are queries, bars their geometric means.")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pgmoor"}):  # small, and the same each time
        figure.savefig(path, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
