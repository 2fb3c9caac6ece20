"""Every speed benchmark, as a table, JSON and a chart."""

from pathlib import Path

from decoding import decoding
from features import features, search
from harness import OURS, main
from scaling import scaling
from streaming import operator, streaming
from throughput import start_up, throughput


def chart(rows, machine, path):
    """Each case that has a peer, as multiples of its best peer."""
    from matplotlib.figure import Figure

    best = {}
    for row in rows:
        if not row.system.startswith(OURS) and row.value > (best[row.case].value if row.case in best else 0):
            best[row.case] = row
    ours = {row.case: row.value for row in rows if row.system == OURS and row.case in best}
    figure = Figure((9, 1.3 + 0.42 * len(ours)), layout="constrained")
    axes, ratios = figure.subplots(), [value / best[case].value for case, value in ours.items()]
    bars = axes.barh(list(ours), ratios, 0.6, color="#1f6fd0")
    axes.bar_label(
        bars, [f"{ratio:.1f}x {best[case].system}" for case, ratio in zip(ours, ratios)], padding=4, fontsize=9
    )
    axes.axvline(1, color="#1c2430", linewidth=1, linestyle="--")
    axes.set(xlim=(0, 1.55 * max(ratios)), xlabel="images a second, as a multiple of the best peer", title=machine)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    suites = throughput, start_up, decoding, streaming, operator, features, scaling, search
    args, machine, rows = main(__doc__, *suites, extra=lambda parser: parser.add_argument("--chart", type=Path))
    if args.chart:
        chart(rows, machine, args.chart)
