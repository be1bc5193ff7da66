"""The picture of the ratios to the fastest peers."""

from matplotlib.figure import Figure

from benchmarks import measure


def plot_ratios(ratios, path):
    """``ratios`` holds each job's title, its fastest peer, our ratio to that, and the target."""
    figure = Figure(figsize=(8.5, 1.3 + 0.5 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for place, (_, _, ratio, target) in enumerate(ratios):
        axes.barh(place, ratio, 0.6, color="#2b6cb0")
        label = None if place else "target"
        axes.vlines(target, place - 0.38, place + 0.38, color="#dd6b20", label=label)
        axes.text(max(ratio, target), place, f"  {ratio:.1f}x", va="center")
    labels = [
        f"{title.replace('`', '')}\nagainst {peer.replace('`', '')}" for title, peer, *_ in ratios
    ]
    axes.set_yticks(range(len(ratios)), labels, fontsize=8)
    axes.set_xlabel("Times as fast as the fastest peer, on one thread each")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    if ratios:
        axes.legend(frameon=False, loc="lower right")
    figure.supxlabel(f"Simulated data. {measure.machine()}", fontsize=7, color="0.4")
    figure.savefig(path, dpi=110)
