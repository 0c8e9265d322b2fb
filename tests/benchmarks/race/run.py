"""Measure tool-calling libraries against a scripted loopback model. See README.md."""

import sys

sys.dont_write_bytecode = True  # This folder may be read-only.

import argparse
import contextlib
import hashlib
import http.client
import json
import os
import resource
import select
import shutil
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from script import WORKLOADS, Script

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rai-bench"
# The peers that --quick measures: the best on each workload's first figure.
QUICK = {name: ["openai"] for name in WORKLOADS} | {
    "cold": ["openai", "aisuite"],
    "loop_async": ["openai_aiohttp"],
    "long": ["anthropic"],
    "stream_async": ["openai_aiohttp"],
    "drip_async": ["openai_aiohttp"],
    "parallel_async": ["openai_aiohttp"],
    "fanout": ["openai_aiohttp"],
    "install": ["openai", "aisuite"],
}
TIMEOUT = 60
UNITS = {
    "cpu": ("CPU ms", 1e3),
    "wall": ("wall ms", 1e3),
    "excess": ("wall ms over 100", 1e3),
    "rss": ("peak RSS MB", 1e-6),
    "size": ("MB", 1e-6),
    "count": ("distributions", 1),
}

# Contenders get this environment and no other, so they never see a real key or proxy.
ENV = {
    "PATH": os.defpath,
    "HOME": str(CACHE / "home"),
    "PYTHONUTF8": "1",
    "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"),
    "AGNO_TELEMETRY": "false",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    # Proxy look-ups scan every variable, so the environment needs an ordinary size.
    **{f"BENCH_PADDING_{index}": "x" * 20 for index in range(30)},
}

Sample = dict[str, float]
Table = dict[str, dict[str, float | str]]  # Row, then contender, to a figure or why it has none.


class SampleError(Exception):
    """A contender crashed or skipped work."""

    label = "failed"


class SampleTimeoutError(SampleError):
    label = "timeout"


@dataclass
class Contender:
    name: str
    file: Path
    python: Path
    is_peer: bool
    process: subprocess.Popen[str] | None = None

    def ask(self, job: dict[str, Any]) -> Sample:
        log = CACHE / "logs" / f"{self.name}.log"
        if self.process is None:
            with log.open("a") as errors:
                self.process = subprocess.Popen(
                    [self.python, "-c", "import worker, sys; worker.main(sys.argv[1])", self.file],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                    cwd=HERE,
                    env=ENV,
                )
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(job), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], TIMEOUT)[0]:
            raise SampleTimeoutError(f"gave no answer in {TIMEOUT} s")
        if not (line := self.process.stdout.readline()):
            raise SampleError(f"crashed; see {log}")
        sample: Sample = json.loads(line)
        return sample

    def stop(self, grace: float = 0) -> None:
        if self.process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=grace)
            self.process.kill()
            self.process.wait()
            self.process = None


def environment(name: str, pins: list[str]) -> Path:
    """Return the interpreter of a peer's cached environment, building it on first use."""
    key = hashlib.sha256(repr((sys.version, pins)).encode()).hexdigest()[:10]
    root = CACHE / "venvs" / f"{name}-{key}"
    python = root / "bin" / "python"
    if not (root / "ready").exists():
        print(f"installing {name}", file=sys.stderr)
        uv = shutil.which("uv")
        bare = ["--without-pip"] if uv or not pins else []
        subprocess.run([sys.executable, "-m", "venv", "--clear", *bare, root], check=True)
        pip = [uv, "pip", "install", "-p", str(python)] if uv else [str(python), "-mpip", "install"]
        if pins:
            subprocess.run([*pip, "--quiet", *pins], check=True, stdout=sys.stderr)
        (root / "ready").touch()
    return python


def tally(url: str) -> dict[str, Any]:
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as server:
        server.request("GET", "/tally")
        counts: dict[str, Any] = json.load(server.getresponse())
    return counts


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def take_sample(contender: Contender, job: dict[str, Any]) -> Sample:
    """Take one sample, and believe it only if the server saw every run through."""
    if job["process"] != "shared":
        contender.stop()
    tally(job["url"])
    before = children_cpu()
    sample = contender.ask(job)
    if job["process"] != "shared":
        contender.stop(grace=TIMEOUT if job["process"] == "timed" else 0)
    if not sample:
        return sample
    if job["process"] == "timed":
        sample["cpu"] = children_cpu() - before
    if "wall" in sample:
        sample["excess"] = sample["wall"] - job["tool_sleep"]
    seen = tally(job["url"])
    if seen["refusals"] or seen["finished"] != sample["runs"]:
        raise SampleError(f"claimed {sample['runs']} runs; the server saw {seen!r:.400}")
    return sample


def measure(name: str, contenders: list[Contender], url: str, args: argparse.Namespace) -> Table:
    """Sample the contenders in turn, several times over, and keep each one's minimum."""
    script = Script(name, args.seed)
    load = script.workload
    tools_file = CACHE / "tools" / f"{name}_{args.seed}.py"
    if not tools_file.exists() or tools_file.read_text("utf-8") != script.module():
        tools_file.write_text(script.module(), "utf-8")
    job = asdict(load) | {
        "name": name,
        "url": url,
        "tools_file": str(tools_file),
        "text": script.text,
        "deltas": len(script.deltas),
        "seconds": 0 if load.tasks > 1 else 0.1 if args.quick else 0.25,
    }
    samples: dict[str, list[Sample]] = {contender.name: [] for contender in contenders}
    missing: dict[str, str] = {}
    lead, active = load.figures[0], list(contenders)
    # A first cold sample may be compiling bytecode, so it cannot be the only one.
    for repeat in range(max(args.repeats, 2) if load.process == "timed" else args.repeats):
        for contender in list(active):
            started = time.monotonic()
            try:
                sample = take_sample(contender, job)
            except SampleError as error:
                contender.stop()
                refused = "".join(f"\n  refused: {why}" for why in tally(url)["refusals"][:1])
                print(f"{name}: {contender.name} {error}{refused}", file=sys.stderr)
                sample, missing[contender.name] = {}, error.label
            if not sample:
                missing.setdefault(contender.name, "n/a")
                active.remove(contender)
                continue
            samples[contender.name].append(sample)
            best = min(
                (s[lead] for c in contenders if c.is_peer for s in samples[c.name]), default=0
            )
            # Repeating a slow peer that is far behind cannot change which peer is best.
            slow = time.monotonic() - started > 2 and (repeat or load.process != "timed")
            if contender.is_peer and slow and sample[lead] > 2 * best:
                active.remove(contender)
    return {
        f"{name}, {UNITS[figure][0]}": {
            who: missing.get(who) or min(s[figure] for s in taken) * UNITS[figure][1]
            for who, taken in samples.items()
        }
        for figure in load.figures
    }


def measure_install(contenders: list[Contender]) -> Table:
    table: Table = {}
    for contender in contenders:
        try:
            sample = contender.ask({"name": "install"})
        except SampleError as error:
            print(f"install: {contender.name} {error}", file=sys.stderr)
            sample = {}
        for figure in ("size", "count"):
            unit, scale = UNITS[figure]
            row = table.setdefault(f"install, {unit}", {})
            row[contender.name] = sample[figure] * float(scale) if sample else "failed"
    return table


def summarise(table: Table, contenders: list[Contender]) -> dict[str, dict[str, Any]]:
    rows = {}
    for row, figures in table.items():
        numbers = {who: value for who, value in figures.items() if not isinstance(value, str)}
        peers = [c.name for c in contenders if c.is_peer and c.name in numbers]
        best = min(peers, key=numbers.__getitem__, default=None)
        ratio = numbers[best] / numbers["with"] if best and numbers.get("with") else None
        rows[row] = {"figures": figures, "best_peer": best, "ratio": ratio}
    return rows


def markdown(rows: dict[str, dict[str, Any]], names: list[str]) -> str:
    def cell(value: float | str) -> str:
        if isinstance(value, str):
            return value
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    head = ["workload", *names, *(["best peer / with"] if "with" in names else [])]
    lines = [head, ["---", *["--:"] * (len(head) - 1)]]
    for label, row in rows.items():
        cells = {name: cell(row["figures"].get(name, "-")) for name in names}
        if best := row["best_peer"]:
            cells[best] = f"**{cells[best]}**"
        ratio = f"{row['ratio']:.2f}x" if row["ratio"] else "-"
        lines.append([label, *cells.values(), ratio][: len(head)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def parse(peers: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--with", dest="file", type=Path, help="a contender file to compare with the peers")
    add("--python", type=Path, default=Path(sys.executable), help="the interpreter for --with")
    add("--only", help="comma-separated workloads")
    add("--peers", help="comma-separated peers; empty for none")
    add("--quick", action="store_true", help="fewer, shorter samples against the best peers")
    add("--repeats", type=int, help="samples per figure (default 5, or 2 with --quick)")
    add("--seed", type=int, default=int(time.time()) % 10_000, help="default: from the clock")
    add("--json", action="store_true", help="print JSON in place of Markdown")
    args = parser.parse_args()
    args.repeats = max(args.repeats or (2 if args.quick else 5), 1)
    args.best_only = args.quick and args.peers is None
    for option, known in (("only", [*WORKLOADS, "install"]), ("peers", peers)):
        given = getattr(args, option)
        chosen = known if given is None else [name for name in given.split(",") if name]
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"--{option}: {unknown[0]} is not one of {', '.join(known)}")
        setattr(args, option, chosen)
    if args.best_only:
        args.peers = [peer for peer in peers if any(peer in QUICK[name] for name in args.only)]
    if args.file and not (args.file.is_file() and args.python.is_file()):
        parser.error("--with and --python must be paths of files")
    return args


def main() -> int:
    lines = [line.split() for line in (HERE / "peers.txt").read_text().splitlines()]
    pins = {words[0]: words[1:] for words in lines if words and not words[0].startswith("#")}
    args = parse(list(pins))
    shutil.rmtree(CACHE / "logs", ignore_errors=True)
    for folder in ("home", "logs", "tools", "results"):
        (CACHE / folder).mkdir(parents=True, exist_ok=True)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 4096:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < 4096 else 4096, hard))

    contenders = [
        Contender(n, HERE / "contenders" / f"{n}.py", environment(n, pins[n]), n != "floor")
        for n in args.peers
    ]
    if args.file:
        # Resolving the interpreter's link would lead out of its virtual environment.
        contenders.append(Contender("with", args.file.resolve(), args.python.absolute(), False))

    table: Table = {}
    command = [sys.executable, str(HERE / "server.py"), str(args.seed)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=ENV) as server:
        assert server.stdout
        url = server.stdout.readline().strip()
        try:
            for name in args.only:
                print(f"measuring {name}", file=sys.stderr)
                field = [
                    c for c in contenders if not args.best_only or c.name in (*QUICK[name], "with")
                ]
                if name == "install":
                    table |= measure_install(field)
                else:
                    table |= measure(name, field, url, args)
        finally:
            for contender in contenders:
                contender.stop()
            server.terminate()

    rows = summarise(table, contenders)
    report = json.dumps({"seed": args.seed, "python": sys.version, "rows": rows}, indent=1)
    (CACHE / "results" / f"{time.strftime('%Y%m%d-%H%M%S')}.json").write_text(report)
    names = [contender.name for contender in contenders]
    print(report if args.json else f"{markdown(rows, names)}\n\nSeed {args.seed}. Lower is better.")
    return int(any(figures.get("with") in ("failed", "timeout") for figures in table.values()))


if __name__ == "__main__":
    sys.exit(main())
