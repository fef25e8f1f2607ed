"""Draws each contender's speed as a share of the machine's limit."""

from pathlib import Path


def draw_chart(times: dict[str, dict[str, float]], machine: str, path: Path) -> None:
    """`times` has the seconds of each workload under each contender, and under "limit"."""
    from matplotlib.figure import Figure

    contenders = [name for name in next(iter(times.values())) if name != "limit"]
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots()
    width = 0.84 / len(contenders)
    for k, contender in enumerate(contenders):
        shares = [100 * row["limit"] / row[contender] for row in times.values()]
        places = [x + (k + 0.5) * width - 0.42 for x in range(len(times))]
        axes.bar_label(axes.bar(places, shares, width, label=contender), fmt="%.0f", fontsize=7)
    axes.axhline(100, color="black", linewidth=0.8, linestyle="--")
    axes.set_xticks(range(len(times)), list(times))
    axes.set_ylabel("% of the limit's speed")
    axes.set_title(machine, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(contenders), frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)
