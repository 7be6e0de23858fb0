#!/usr/bin/python3
"""Races Stockade against other runtimes, and measures what its own features cost. Needs root.

  contrib/bench/run.py /path/to/crun /path/to/runc

Prints Markdown tables of medians, with ratios to the first column. All of it runs in namespaces
and cgroups of its own. In the lane it runs on the guest itself.
"""

import argparse
import importlib
import os
import platform
import shutil
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path[0] = str(PROJECT)

from conformance.support import images, kernel, sandbox, shell  # noqa: E402
from contrib.bench import report  # noqa: E402
from contrib.bench.harness import Bench, Runtime  # noqa: E402

PR_SET_CHILD_SUBREAPER = 36
CORE = ["runtime", "memory", "engines"]
SUBJECTS = CORE + sorted(file.stem for file in (PROJECT / "contrib/bench/cases").glob("[a-z]*.py")
                         if file.stem not in CORE)


def program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a program")
    return Path(found).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", nargs="*", type=program, metavar="PEER",
                        help="crun, runc or another runtime; the first is the baseline")
    parser.add_argument("--stockade", type=program, metavar="FILE",
                        default=os.environ.get("STOCKADE") or str(PROJECT / "build/bin/stockade"))
    parser.add_argument("--only", action="append", choices=SUBJECTS, help="may be repeated")
    parser.add_argument("--rounds", type=int, default=50, metavar="N",
                        help="samples of a quick job; slow ones take fewer (default: 50)")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw an .svg or .png")
    options = parser.parse_args()
    names = [path.name for path in (*options.peers, options.stockade)]
    for wrong, cause in ((os.geteuid() != 0, "it needs root"),
                         (options.rounds < 1, "--rounds must be at least 1"),
                         (len(set(names)) < len(names), "the runtimes need different file names")):
        if wrong:
            parser.error(cause)
    return options


def main() -> None:
    options = parse_arguments()
    cases = {subject: importlib.import_module(f"contrib.bench.cases.{subject}")
             for subject in options.only or SUBJECTS}
    for case in cases.values():
        for image in getattr(case, "IMAGES", ()):
            images.build(image)
    scratch = sandbox.enter_for_engines(hide_unified=True)
    kernel.libc("prctl", PR_SET_CHILD_SUBREAPER, 1)

    *peers, ours = (Runtime(path.name, path) for path in (*options.peers, options.stockade))
    bench = Bench(ours, peers, scratch, options.rounds)
    versions = [shell.run(each.path, "--version").stdout.splitlines()[0] for each in bench.runtimes]
    cgroups = kernel.cgroup_mode()
    print(f"{', '.join(versions)}; Linux {platform.release()}, cgroup {cgroups}, "
          f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}", flush=True)
    for bench.subject, case in cases.items():
        known = len(bench.rows)
        case.measure(bench)
        print(report.tables(bench.rows[known:]), flush=True)
    if options.plot:
        report.plot(bench.rows, [each.name for each in bench.runtimes], options.plot)


if __name__ == "__main__":
    main()
