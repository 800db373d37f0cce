"""jmapd beside Dovecot and Cyrus, as Markdown tables and a chart.

The peers need Debian 12, and root.
"""

import argparse
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks import chart, jmap_workloads, workloads
from benchmarks.corpus import make_corpus, short_corpus
from benchmarks.processes import PeakMemory
from benchmarks.servers import Cyrus, Dovecot, IndexedCyrus, Jmapd
from benchmarks.tables import figure, judged, print_table
from benchmarks.targets import Work

SERVERS = {"jmapd": Jmapd, "Dovecot": Dovecot, "Cyrus": Cyrus, "Cyrus-indexed": IndexedCyrus}


def _work(server, corpus, new_mail):
    workloads.fill(server, corpus, indexed=server.is_indexed)
    yield Work.DISK, server.disk()
    yield from workloads.reading(server, corpus)
    if server.endpoints["jmap"]:
        yield from jmap_workloads.reading(server, corpus)
    # Its index makes Cyrus far slower at every write, so there it does less.
    if isinstance(server, IndexedCyrus):
        yield from workloads.arriving(server, new_mail[:400])
    else:
        yield from workloads.arriving(server, new_mail)
        yield from workloads.changing(server, corpus)
    if server.endpoints["jmap"]:
        yield from jmap_workloads.destroying(server)


def _measure(name, server, *mail):
    results = {}
    for work, value in _work(server, *mail):
        results[work] = value if work is Work.DISK else value * 1000
        print(time.strftime("%X"), name, work.title, figure(results[work]), file=sys.stderr)
    return results


def _run(name, corpus, new_mail):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        with SERVERS[name](Path(folder, "data")) as server:
            if name != "jmapd":
                return _measure(name, server, corpus, new_mail)
            with PeakMemory(server.process.pid) as peak:
                results = _measure(name, server, corpus, new_mail)
            print(f"jmapd's processes together peak at {peak.megabytes:.0f} MB.\n")
            return results


def _ratios(results):
    ours, peers = results.get("jmapd", {}), [r for name, r in results.items() if name != "jmapd"]
    best = {work: min((r[work] for r in peers if work in r), default=None) for work in Work}
    return {work: best[work] / ours[work] for work in Work if best[work] and work in ours}


def _print_comparison(results):
    ratios, rows = _ratios(results), []
    for work in Work:
        ratio = judged(ratios[work], ratios[work] >= work.target) if work in ratios else None
        times = [each.get(work) for each in results.values()]
        rows.append([work.title, *times, ratio, f"{work.target:g}"])
    print_table(["Work (ms)", *results, "Best peer ÷ jmapd", "Target"], rows)


def _print_growth(by_count):
    for (few, small), (many, large) in pairwise(by_count.items()):
        rows = []
        for work in Work:
            growth = large["jmapd"][work] / small["jmapd"][work]
            limit = work.most_growth
            rows.append([work.title, judged(growth, growth <= limit), str(limit)])
        print_table(["Work", f"{many:,} ÷ {few:,}", "Target"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--short", action="store_true", help="one paragraph, and no attachments")
    parser.add_argument("--chart", type=Path, default="compare.svg", help="where to write it")
    arguments = parser.parse_args()
    make = short_corpus if arguments.short else make_corpus
    new_mail, by_count = list(make(2500, seed=2)), {}
    for count in arguments.messages:
        corpus = list(make(count))
        print(f"{count:,} messages, {sum(map(len, corpus)) / 1e6:,.0f} MB.")
        by_count[count] = {name: _run(name, corpus, new_mail) for name in arguments.servers}
        _print_comparison(by_count[count])
    if "jmapd" in arguments.servers:
        _print_growth(by_count)
        if len(arguments.servers) > 1:
            arguments.chart.write_text(chart.draw({n: _ratios(r) for n, r in by_count.items()}))


if __name__ == "__main__":
    main()
