"""Time kgen beside NumPy and, where they are installed, PyTorch, JAX and other peers. Prints Markdown.

Each library has its own process and all the cores. It takes two sets of arrays by turns. A time is the best
median of five interleaved rounds, and a ratio is the fastest peer's time over kgen's. docs/performance.md has the
method.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib import metadata, util
from itertools import chain
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import gradients, growth, loops, plain, programs, small, startup, workloads
from benchmarks.workers import ROOF, Worker, measure
from benchmarks.workloads import Workload

import kgen
from kgen.toolchain import compiler, isa

PEERS = ("numpy", "torch", "jax")
OWN_PEERS = {
    "fused": ("torch", "jax", "numba", "numexpr"),  # PyTorch is torch.compile there
    "rolling": ("bottleneck", "numbagg", "pandas", "polars"),
    "grouped": ("numpy", "jax", "numbagg"),
    "quantized": ("torch",),
    "narrow": ("numpy", "numba", "jax"),
}
GROUPS = ("elemwise", "axis", "index", "call", "fused")
OF_PYTORCH = ("layers", "training", "models")
REPORTS = ("programs", "gradients", *OF_PYTORCH, "growth", "startup", "plain", "loops", "small")
OTHERS = ("rolling", "grouped", "quantized", "narrow", "sweep", *REPORTS)


class Result(NamedTuple):
    work: Workload
    times: dict[str, float]
    wrong: set[str]
    spread: tuple[float, float] | None = None  # the least and the greatest ratio, if there were several runs

    @property
    def ratio(self) -> float:
        """A call's overhead is judged against PyTorch's, where that is there."""
        peers = [name for name, time in self.times.items() if name not in ("kgen", ROOF) and not math.isnan(time)]
        judges = ["torch"] if self.work.group == "call" and "torch" in peers else peers
        return min((self.times[peer] for peer in judges), default=math.nan) / self.times["kgen"]

    def row(self, peers: Sequence[str]) -> str:
        cells = [_microseconds(self.times[name]) + "†" * (name in self.wrong) for name in ("kgen", *peers)]
        share = self.times[ROOF] / self.times["kgen"]
        spread = " ({:.2f} to {:.2f})".format(*self.spread) if self.spread else ""
        cells += [f"{self.ratio:.2f}{spread}", "" if math.isnan(share) else f"{share:.0%}"]
        return f"| {self.work.group} | {self.work.name} | {' | '.join(cells)} |"


def _microseconds(seconds: float) -> str:
    return "" if math.isnan(seconds) else f"{seconds * 1e6:.{2 if seconds < 1e-5 else 0}f}"


def middle(runs: Sequence[Result]) -> Result:
    """The run with the median ratio, or the lower of two."""
    ranked = sorted(runs, key=lambda run: run.ratio)
    spread = (ranked[0].ratio, ranked[-1].ratio) if len(ranked) > 1 else None
    return ranked[(len(ranked) - 1) // 2]._replace(spread=spread)


def table(chosen: Sequence[Workload], peers: Sequence[str], runs: int) -> list[Result]:
    print(f"| group | workload | kgen, µs | {' | '.join(peers)} | ratio | of roof |")
    print("|---|---|" + "--:|" * (len(peers) + 3))
    results = []
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(name))) for name in ("kgen", *peers, ROOF)}
        taken: dict[Workload, list[Result]] = {work: [] for work in chosen}
        for work in [*taken] * runs:  # by turns, so that a busy spell falls on all alike
            seconds = 0.004 if work.group.startswith("sweep") else 0.04
            taken[work].append(Result(work, *measure(workers, work, seconds)))
            if len(taken[work]) == runs:
                results.append(middle(taken[work]))
                print(results[-1].row(peers), flush=True)
    print()
    return results


def summarise(results: Sequence[Result]) -> None:
    if any(result.wrong for result in results):
        print("† This peer's result was off by more than rounding. Its time still counts.\n")
    print("| group | workloads | geometric mean | median | worst | of which |\n|---|--:|--:|--:|--:|---|")
    for group in dict.fromkeys(result.work.group for result in results):
        ratios = {result.work.name: result.ratio for result in results if result.work.group == group}
        worst = min(ratios, key=ratios.__getitem__)
        mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
        print(f"| {group} | {len(ratios)} | {mean:.2f} | {median:.2f} | {ratios[worst]:.2f} | {worst} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)} (the default), {', '.join(OTHERS)}")
    parser.add_argument("--match", default="", metavar="TEXT", help="only workloads with this in their name")
    installed = list(filter(util.find_spec, dict.fromkeys(chain(PEERS, *OWN_PEERS.values()))))
    parser.add_argument("--peers", default=",".join(installed), help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=1, help="of each workload, on new arrays; the median one is shown")
    parser.add_argument("--chart", metavar="FILE.svg", help="also draw the ratios")
    options = parser.parse_args()
    groups, peers = options.groups or GROUPS, options.peers.split(",")
    if strangers := {*groups} - {*GROUPS, *OTHERS} | {*peers} - {*installed}:
        parser.error(f"unknown or not installed: {', '.join(sorted(strangers))}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    versions = ", ".join(f"{peer} {metadata.version(peer)}" for peer in peers)
    print(f"{kgen.get_num_threads()} threads, {isa.chosen().name}, {compiler.version()}; {versions}\n")
    for name, module in (("startup", startup), ("loops", loops), ("small", small)):
        if name in groups:
            module.report()
    if "programs" in groups:
        programs.report(options.match, peers, options.runs)
    if "gradients" in groups:
        gradients.report(options.match, options.runs)
    for name in (name for name in OF_PYTORCH if name in groups):
        from benchmarks import layers, models

        if name == "models":
            models.report(options.match, options.runs)
        else:
            layers.report(name, options.match, options.runs)
    if "plain" in groups:
        plain.report(options.match)
    if "growth" in groups:
        growth.report([work for work in workloads.STANDARD if work.group != "call" and options.match in work.name])
        growth.report_series(options.match)
    everything = [*workloads.STANDARD, *workloads.SERIES, *workloads.QUANTIZED, *workloads.NARROW, *workloads.sweep()]
    chosen = [work for work in everything if work.group.split("-")[0] in groups and options.match in work.name]
    if not chosen:
        return

    results = []
    for able in (PEERS, *OWN_PEERS.values()):
        if part := [work for work in chosen if OWN_PEERS.get(work.group.removeprefix("sweep-"), PEERS) == able]:
            results += table(part, [peer for peer in able if peer in peers], options.runs)
    summarise(results)
    if options.chart:
        from benchmarks import chart

        chart.draw(options.chart, [(r.work.group, r.work.name, r.ratio) for r in results])


if __name__ == "__main__":
    main()
