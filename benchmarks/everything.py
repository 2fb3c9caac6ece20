"""Every speed benchmark, as a table, JSON and a chart."""

from pathlib import Path

from checking import checking
from decoding import decoding
from features import evaluating, features, other_files, search
from gpu import gpu_jobs
from harness import LIMIT, OURS, main
from scaling import scaling
from streaming import interfaces, operator, streaming
from throughput import start_up, throughput
from transform import autoaugment, each_op


def jobs(args):
    return (gpu_jobs if args.device == "gpu" else throughput)(args)


HEADLINES = jobs, start_up, streaming, operator, autoaugment
OTHERS = each_op, checking, decoding, interfaces, features, other_files, scaling, search, evaluating


def chart(rows, machine, path):
    """Each case that has a peer, as multiples of its best peer."""
    from matplotlib.figure import Figure

    best = {}
    for row in rows:
        is_peer = not row.system.startswith(OURS) and row.system != LIMIT and row.unit == "images/s"
        if is_peer and not row.case.endswith(" alone") and row.value >= best.get(row.case, row).value:
            best[row.case] = row
    ours = {row.case: row.value for row in rows if row.system == OURS and row.case in best}
    figure = Figure((9, 1.3 + 0.42 * len(ours)), layout="constrained")
    axes, ratios = figure.subplots(), [value / best[case].value for case, value in ours.items()]
    bars = axes.barh(list(ours), ratios, 0.6, color="#1f6fd0")
    axes.bar_label(
        bars, [f"{ratio:.3g}x {best[case].system}" for case, ratio in zip(ours, ratios)], padding=4, fontsize=9
    )
    axes.axvline(1, color="#1c2430", linewidth=1, linestyle="--")
    axes.set(xlim=(0, 1.55 * max(ratios)), xlabel="images a second, as a multiple of the best peer", title=machine)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":

    def options(parser):
        parser.add_argument("--chart", type=Path)
        parser.add_argument("--headlines", action="store_true", help="only the cases of the chart, and start-up")

    def unless_skipped(suite):
        return lambda args: () if args.headlines else suite(args)

    args, machine, rows = main(__doc__, *HEADLINES, *map(unless_skipped, OTHERS), extra=options)
    if args.chart:
        chart(rows, machine, args.chart)
