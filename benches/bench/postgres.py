"""Effects on a PostgreSQL ledger, beside pgbench. Nothing is pinned: all share every core."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import servers
from bench.measure import Trial, check_rules, wrk
from bench.scenarios import Load, tool_call
from bench.servers import BenchError, Server

SECONDS, CONNECTIONS = 2, 64
TABLE = "CREATE TABLE calls (id bigint PRIMARY KEY, state text)"
TWO_COMMITS = """\
\\set id random(1, 1000000000000000)
INSERT INTO calls VALUES (:id, 'dispatching') ON CONFLICT DO NOTHING;
UPDATE calls SET state = 'done' WHERE id = :id;
"""


def effects(trial: Trial) -> None:
    folder, rounds = trial.folder, min(trial.rounds, 3)
    with database(folder) as url, servers.upstream(folder) as tool:
        (folder / "two.sql").write_text(TWO_COMMITS)
        servers.run(folder, program("psql"), "-c", TABLE, url)
        for connections in (1, CONNECTIONS) * rounds:
            options = f"-n -M prepared -f two.sql -c {connections} -T {SECONDS}".split()
            printed = servers.run(folder, program("pgbench"), *options, url).decode()
            trial.note(f"pgbench-{connections}", rate=float(re.findall(r"tps = (\S+)", printed)[0]))
        for count, loads in ((1, (1, CONNECTIONS)), (3, (CONNECTIONS,))):
            ledger = f'ledger: {{ postgres: "{url}", schema: of_{count} }}\n'
            with ExitStack() as stack:
                names = (f"replica-{n}-of-{count}" for n in range(count))
                starts = (
                    servers.holdpoint(folder, tool, it, more=ledger, core=None) for it in names
                )
                gates = [stack.enter_context(start) for start in starts]
                check_rules(gates[0], Load("effect"))
                for connections in loads * rounds:
                    trial.note(f"replicas{count}-{connections}", rate=rate(gates, connections))


def rate(gates: list[Server], connections: int) -> float:
    def share(n: int) -> float:
        own = len(range(n, connections, len(gates)))
        return wrk(gates[n], tool_call(Load("effect")), own, SECONDS, core=None)["rate"]

    with ThreadPoolExecutor(len(gates)) as pool:
        return sum(pool.map(share, range(len(gates))))


@contextmanager
def database(folder: Path) -> Iterator[str]:
    """A cluster with the default settings, which sync each commit. It will not run as root."""
    user = ["setpriv", "--reuid=nobody"] if os.geteuid() == 0 else []
    # On a disk, where that user can reach it.
    with TemporaryDirectory(dir="/var/tmp") as name:
        if user:
            shutil.chown(name, "nobody")
        servers.run(Path(name), *user, program("initdb"), "-A", "trust", "-U", "bench", "-N", name)
        port = servers.free_port()
        server = [program("postgres"), "-D", name, "-h", "127.0.0.1", "-k", "", "-p", str(port)]
        with servers.start("postgres", folder, None, port, [*user, *server]):
            while "ready to accept" not in (folder / "postgres.log").read_text():
                time.sleep(0.05)
            yield f"postgres://bench@127.0.0.1:{port}/postgres"


def program(name: str) -> str:
    """Debian keeps the server's programs off the path."""
    debian = map(str, Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if found := max(debian, default=None) or shutil.which(name):
        return found
    raise BenchError(f"PostgreSQL's {name} is not installed")
