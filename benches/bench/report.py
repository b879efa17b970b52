"""The figures as Markdown tables, and how they stand against the targets."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from bench.results import Results
from bench.scenarios import KINDS, WAYS

CPU_LIMITS = {"read": 1.75, "effect": 4.0}
MISSING = "not measured"

Rows = Iterator[Sequence[str]]


def report(results: Results) -> str:
    """For the terminal: only the rows that have figures."""
    measured = (
        [row for row in rows(results) if MISSING not in row[-1]] for rows in TABLES.values()
    )
    return "\n\n".join(table(rows) for rows in measured if len(rows) > 1)


def table(rows: Iterable[Sequence[str]]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def cpu_ratio(results: Results, kind: str, way: str) -> float:
    return over_nginx(results, way, f"{kind}-{way}-64", "cpu_us")


def targets(results: Results) -> Rows:
    get, direct = results.get, [way for way in WAYS if not WAYS[way].tunnel]

    def row(
        title: str, values: Iterable[float], limit: float, digits: int = 2, least: bool = False
    ) -> Sequence[str]:
        """Every value must meet the limit."""
        every = list(values)
        found = sorted(round(value, digits) for value in every if not math.isnan(value))
        ends = dict.fromkeys(shown(value, digits) for value in found[:1] + found[-1:])
        met = sum(value >= limit if least else value <= limit for value in found)
        verdict = (
            "met" if met == len(every) else f"**missed** in {len(found) - met} of {len(every)}"
        )
        if len(found) < len(every):
            verdict = f"partly {MISSING}" if found else MISSING
        return (
            title,
            " to ".join(ends),
            f"{'≥' if least else '≤'} {limit:,g}",
            verdict.removesuffix(" in 1 of 1"),
        )

    def growth(trial: str, load: str, server: str, base: str = "holdpoint") -> float:
        return 100 * (results.ratio(trial, f"{load} {server} cpu_us", f"{load} {base} cpu_us") - 1)

    yield "Measure", "Measured", "Target", "Result"
    for kind, article in zip(KINDS, ("A", "An"), strict=True):
        ratios = (cpu_ratio(results, kind, way) for way in WAYS)
        yield row(f"{article} {kind}'s CPU, times nginx's", ratios, CPU_LIMITS[kind])
    ratios = (over_nginx(results, way, f"read-{way}-1", "median_us") for way in direct)
    yield row("A read's latency, times nginx's", ratios, 1.2)
    added = (added_syncs(results, way) for way in direct)
    yield row("An effect's latency over a read's, in `fdatasync`s", added, 3, 1)
    yield row(
        "Last receipt to first byte upstream, ms", [get("release", "release median_us") / 1e3], 2
    )
    yield row("Added to a read on stdio, ms", [get("stdio", "read added_us") / 1e3], 0.3)
    hooks = (
        get("hook", f"{name} median_us") / 1e3 for name in ("file", "command", "script", "held")
    )
    yield row("A hook call as a whole process, ms", hooks, 5, 1)
    yield row("Memory when idle, MB", [get("idle", "holdpoint rss_mb")], 20, 0)
    peaks = (
        get("million", f"{it} peak_mb") for it in ("filled", "killed", "indexless", "expiring")
    )
    yield row("Peak memory with a million calls, also while they expire, MB", peaks, 100, 0)
    yield row("Memory for each waiting caller, kB", [get("waiting", "waiting each_kb")], 20, 0)
    loads = ("read-http-64", "read-mcp-64", "effect-http-64")
    more = (growth("variations", load, "rules") for load in loads)
    yield row("More CPU with 1,000 rules than with 10, %", more, 10, 0)
    fuller = growth("million", "effect-http-64", "full", "empty")
    yield row("More CPU with a million calls than with none, %", [fuller], 20, 0)
    kept = results.ratio(
        "variations", "effect-http-64 budget rate", "effect-http-64 holdpoint rate"
    )
    yield row("Effects lost to a caller's token and a budget, %", [100 * (1 - kept)], 10, 0)
    yield row(
        "Ready after `kill -9` with a million calls, s", [get("million", "killed ready_s")], 2, 1
    )
    yield row("The same after losing the index, s", [get("million", "indexless ready_s")], 15, 1)
    rates = (get("postgres", f"replicas{count}-64 rate") for count in (1, 3))
    yield row("Effects a second on PostgreSQL, one replica and three", rates, 3000, 0, least=True)


def throughput(results: Results) -> Rows:
    yield "Call", "Calls/s", "CPU µs per call", "nginx's", "Ratio"
    for kind in KINDS:
        for way in WAYS:
            yield f"{kind.title()}, {WAYS[way].title}", *costs(results, way, f"{kind}-{way}-64")
    rate, cpu = (results.get("opa", f"read-http-64 opa {it}") for it in ("rate", "cpu_us"))
    nginx = results.get("http", "read-http-64 nginx cpu_us")
    yield (
        "OPA, a read's decision alone",
        rounded(rate),
        shown(cpu, 1),
        shown(nginx, 1),
        shown(cpu / nginx, 2),
    )


def latency(results: Results) -> Rows:
    yield (
        "Way in",
        "nginx, µs",
        "Read, µs",
        "Effect, µs",
        "`fdatasync`, µs",
        "Effect over read, in those",
    )
    for way in WAYS:
        names = (f"read-{way}-1 nginx", f"read-{way}-1 holdpoint", f"effect-{way}-1 holdpoint")
        times = [results.get(way, f"{name} median_us") for name in names]
        sync = results.get(way, f"effect-{way}-1 disk sync_us")
        yield WAYS[way].title, *map(shown, [*times, sync]), shown(added_syncs(results, way), 1)


def sizes(results: Results) -> Rows:
    yield "Call", "Alone, ms", "Peak MB", "Calls/s", "CPU µs per call", "nginx's", "Ratio"
    for trial, size in (("100kB", "100 kB"), ("10MB", "10 MB")):
        for kind, way in ((kind, way) for kind in KINDS for way in ("http", "mcp")):
            alone = results.get(trial, f"{kind}-{way}-1 holdpoint median_us") / 1e3
            peak = results.get(trial, f"{kind}-{way}-64 holdpoint peak_mb")
            title = f"{size} {kind}, {way.upper()}"
            yield title, shown(alone, 2), shown(peak), *costs(results, trial, f"{kind}-{way}-64")


def local(results: Results) -> Rows:
    yield "Measure", "Median ms"
    for title, trial, name in (
        ("Added to a read on stdio", "stdio", "read added_us"),
        ("Added to an effect on stdio", "stdio", "effect added_us"),
        ("A hook's process, for reading a file", "hook", "file median_us"),
        ("For a short command", "hook", "command median_us"),
        ("For a commit with a here-document", "hook", "script median_us"),
        ("For a push, which is held", "hook", "held median_us"),
        ("The program `true`, for comparison", "hook", "true median_us"),
    ):
        yield title, shown(results.get(trial, name) / 1e3, 2)


def receipts(results: Results) -> Rows:
    yield "Connections", "Receipts/s", "Median ms", "CPU µs per receipt"
    for count in (1, 64):
        quantities = ("rate", "median_us", "cpu_us")
        rate, wait, cpu = (results.get("receipts", f"receipts-{count} {it}") for it in quantities)
        yield str(count), rounded(rate), shown(wait / 1e3, 2), shown(cpu)


def postgres(results: Results) -> Rows:
    yield "Load", "Connections", "Each second"
    for title, name, counts in (
        ("pgbench, pairs of small commits", "pgbench", (1, 64)),
        ("Effects, one replica", "replicas1", (1, 64)),
        ("Effects, three replicas", "replicas3", (64,)),
    ):
        for count in counts:
            yield title, str(count), rounded(results.get("postgres", f"{name}-{count} rate"))


def ledger(results: Results) -> Rows:
    yield "With a million calls", "Seconds"
    for title, name in (
        ("`ledger backup`", "backup"),
        ("`ledger restore`", "restore"),
        ("Retention drops them all", "expiring"),
    ):
        yield title, shown(results.get("million", f"{name} took_s"), 1)


def memory(results: Results) -> Rows:
    yield "State", "MB"
    for title, trial, name in (
        ("Idle", "idle", "holdpoint rss_mb"),
        ("Of that, not shared with other processes", "idle", "holdpoint own_mb"),
        ("Idle, with 1,000 rules", "idle", "rules rss_mb"),
        ("Peak under reads and effects", "http", "effect-http-64 holdpoint peak_mb"),
        ("Peak while a million calls come in", "million", "filled peak_mb"),
        ("Peak of a start with them", "million", "killed peak_mb"),
        ("The same after losing the index", "million", "indexless peak_mb"),
        ("Peak while they all expire", "million", "expiring peak_mb"),
    ):
        yield title, shown(results.get(trial, name))


TABLES: dict[str, Callable[[Results], Rows]] = {
    rows.__name__: rows
    for rows in (throughput, latency, sizes, local, receipts, postgres, ledger, memory, targets)
}


def costs(results: Results, trial: str, load: str) -> Sequence[str]:
    rate = results.get(trial, f"{load} holdpoint rate")
    cpu = [results.get(trial, f"{load} {server} cpu_us") for server in ("holdpoint", "nginx")]
    ratio = over_nginx(results, trial, load, "cpu_us")
    return rounded(rate), *(shown(each, int(each < 100)) for each in cpu), shown(ratio, 2)


def over_nginx(results: Results, trial: str, load: str, quantity: str) -> float:
    return results.ratio(trial, f"{load} holdpoint {quantity}", f"{load} nginx {quantity}")


def added_syncs(results: Results, way: str) -> float:
    read, effect = (results.get(way, f"{kind}-{way}-1 holdpoint median_us") for kind in KINDS)
    return (effect - read) / results.get(way, f"effect-{way}-1 disk sync_us")


def shown(value: float, digits: int = 0) -> str:
    return MISSING if math.isnan(value) else f"{value:z,.{digits}f}"


def rounded(rate: float) -> str:
    return shown(float(f"{rate:.3g}"))
