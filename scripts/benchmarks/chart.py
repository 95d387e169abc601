"""Draws each workload's ratio as a bar."""

from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure


def draw(path: str, ratios: Sequence[tuple[str, str, float]]) -> None:
    """`ratios` holds a group, a name and a ratio for each workload."""
    figure = Figure(figsize=(8, 1 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for group in dict.fromkeys(group for group, _, _ in ratios):
        rows = {row: ratio for row, (own, _, ratio) in enumerate(ratios) if own == group}
        bars = axes.barh(list(rows), [ratio - 1 for ratio in rows.values()], left=1, label=group)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in rows.values()], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(min(0.7, *(0.7 * ratio for _, _, ratio in ratios)), max(1.4 * ratio for _, _, ratio in ratios))
    axes.set_yticks(range(len(ratios)), [name for _, name, _ in ratios], fontsize=8)
    axes.set_ylim(len(ratios), -1)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("the fastest peer's time over kgen's")
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kgen"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
