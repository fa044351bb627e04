"""Markdown tables, and the plot."""

import sys


def progress(text):
    print(text, file=sys.stderr, flush=True)


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n")
    print("\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines), flush=True)


def milliseconds(figures):
    """The median, and half the distance between the quartiles."""
    median = 1000 * figures["median"]
    spread = (figures["high"] - figures["low"]) / 2 / figures["median"]
    return f"{median:{'.3g' if median < 999 else ',.0f'}} ±{spread:.0%}"


def megabytes(count):
    return f"{count / 1e6:,.0f}"


def plot(speeds, title, path):
    """`speeds` has, for each library and row, the best peer's time over the library's."""
    from matplotlib.figure import Figure

    rows = list(dict.fromkeys(row for each in speeds.values() for row in each))
    figure = Figure(figsize=(8, 1.5 + 0.7 * len(rows)), layout="constrained")
    axes, height = figure.subplots(), 0.85 / len(speeds)
    for number, (library, by_row) in enumerate(speeds.items()):
        places = [rows.index(row) + (number - (len(speeds) - 1) / 2) * height for row in by_row]
        axes.barh(places, list(by_row.values()), height, label=library)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Speed over the best peer's", title=title, ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(path)
