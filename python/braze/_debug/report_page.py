"""A report as one HTML page, with no script. Each graph is drawn with a row for each op."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources

from braze._translate.records import Fallback, GraphView, Kernel, Op

# In pixels.
_ROW = 22
_LANE = 9
_CHARACTER = 7.3
_MOST_LANES_WIDTH = 240

_FALLBACK_COLOUR = "#ff8f8f"
_HUES = 280
_GOLDEN_SHARE = 0.382


def page_of(summary: str, views: Sequence[GraphView], library_calls: Sequence[str]) -> str:
    style = resources.files("braze._debug").joinpath("report_page.css").read_text()
    total = sum(kernel.seconds or 0 for view in views for kernel in view.kernels)
    timing = (
        f"The kernels take {total * 1e6:,.1f} µs."
        if total
        else "For the time of each kernel, pass <code>profile=True</code>."
    )
    calls = [f"<p>In PyTorch's library: {escape(op)}</p>" for op in library_calls]
    graphs = (_section(k, view, total) for k, view in enumerate(views, 1))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>braze report</title>
<meta name="viewport" content="width=device-width"><style>{style}</style></head><body>
<header><h1>braze report</h1><p>{escape(summary)}. {timing}</p>
<p>An op has the colour of its kernel, and a click shows that. Red ops run in PyTorch.
White ones are inputs, or need no work.</p>{"".join(calls)}</header>
{"".join(graphs)}</body></html>
"""


def _colour(number: int) -> str:
    """Neighbours differ a lot, and none is red."""
    return f"hsl({35 + number * _GOLDEN_SHARE % 1 * _HUES:.0f} 70% 82%)"


def _section(graph: int, view: GraphView, total: float) -> str:
    refusals: dict[str, list[str]] = {}
    for text in view.fusion_refusals:
        for name in text.partition(": ")[0].split(" and "):
            refusals.setdefault(name, []).append(text)
    cards, places = [], {}
    for number, fallback in enumerate(view.fallbacks):
        places[fallback.name] = (f"g{graph}-fallback{number}", _FALLBACK_COLOUR, "in PyTorch")
        cards.append(_fallback_card(places[fallback.name][0], fallback))
    for number, kernel in enumerate(view.kernels):
        anchor = f"g{graph}-kernel{number}"
        own = {text: None for name in kernel.op_names for text in refusals.get(name, ())}
        cards.append(_kernel_card(anchor, number, kernel, total, own))
        for name in kernel.op_names:
            # An op that is computed again belongs to several kernels.
            places.setdefault(name, (anchor, _colour(number), f"kernel {number}"))
    drawing = _drawing(view.ops, places) if view.ops else "<p>All of it runs in PyTorch.</p>"
    return (
        f'<h2>Graph {graph}</h2><div class="panes"><div class="graph">{drawing}</div>'
        f"<div>{''.join(cards)}</div></div>"
    )


def _card(anchor: str, colour: str, title: str, note: str, body: str) -> str:
    return (
        f'<div class="card" id="{anchor}" style="--colour: {colour}">'
        f"<h3>{escape(title)} <span>{escape(note)}</span></h3>{body}</div>\n"
    )


def _facts(facts: Mapping[str, Iterable[str]]) -> str:
    rows = (
        f"<dt>{name}</dt>{items}"
        for name, texts in facts.items()
        if (items := "".join(f"<dd>{escape(text)}</dd>" for text in texts if text))
    )
    return f"<dl>{''.join(rows)}</dl>"


def _fallback_card(anchor: str, fallback: Fallback) -> str:
    facts = _facts({"because": [fallback.reason], "from": [fallback.location]})
    return _card(anchor, _FALLBACK_COLOUR, fallback.op, "runs in PyTorch", facts)


def _kernel_card(
    anchor: str, number: int, kernel: Kernel, total: float, refusals: Iterable[str]
) -> str:
    share = f", {kernel.seconds / total:.0%} of all" if kernel.seconds else ""
    facts = {
        "time": [kernel.timing() + share],
        "ops": [", ".join(kernel.ops)],
        "from": [", ".join(kernel.locations)],
        "schedule": [kernel.schedule],
        "not fused": refusals,
    }
    listings = (
        f"<details><summary>{title}</summary><pre>{escape(text)}</pre></details>"
        for title, text in (("loops", kernel.loops), ("code", kernel.source))
        if text
    )
    title = f"Kernel {number}: {kernel.name}"
    return _card(anchor, _colour(number), title, kernel.kind, _facts(facts) + "".join(listings))


def _lanes(ops: Sequence[Op]) -> dict[str, int]:
    """A value keeps its lane from its row to that of its last user."""
    last_use = {name: row for row, op in enumerate(ops) for name in op.inputs}
    lanes: dict[str, int] = {}
    free: list[int] = []
    count = 0
    for row, op in enumerate(ops):
        for name in dict.fromkeys(op.inputs):
            if last_use[name] == row:
                heapq.heappush(free, lanes[name])
        if not free:
            free, count = [count], count + 1
        lanes[op.name] = heapq.heappop(free) if op.name in last_use else free[0]
    return lanes


def _drawing(ops: Sequence[Op], places: Mapping[str, tuple[str, str, str]]) -> str:
    lanes = _lanes(ops)
    count = max(lanes.values()) + 1
    gap = min(_LANE, _MOST_LANES_WIDTH / count)
    points = {
        op.name: (round(12 + lanes[op.name] * gap, 1), row * _ROW + _ROW // 2 + 2)
        for row, op in enumerate(ops)
    }
    left = round(20 + count * gap)
    rows, longest = [], 0
    for op in ops:
        x, y = points[op.name]
        anchor, colour, place = places.get(op.name, ("", "#fff", ""))
        label = f"{op.name} (input)" if op.op == "input" else op.name
        note = "  ".join(filter(None, (op.result, op.location, place)))
        longest = max(longest, len(label) + len(note))
        edges = "".join(
            f"M{points[name][0]} {points[name][1]}V{y - _ROW // 2}L{x} {y}" for name in op.inputs
        )
        row = (
            f'<g><title>{escape(op.op)}</title><path d="{edges}"/>'
            f'<circle cx="{x}" cy="{y}" r="3"/>'
            f'<rect x="{left}" y="{y - 10}" width="100%" height="20" rx="3" fill="{colour}"/>'
            f'<text x="{left + 6}" y="{y + 4}">{escape(label)}'
            f'<tspan class="faint" dx="10">{escape(note)}</tspan></text></g>'
        )
        rows.append(f'<a href="#{anchor}">{row}</a>' if anchor else row)
    width = round(left + 30 + longest * _CHARACTER)
    size = f'width="100%" height="{len(ops) * _ROW + 4}" style="min-width: {width}px"'
    return f"<svg {size}>{chr(10).join(rows)}</svg>"
