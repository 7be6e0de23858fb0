#!/usr/bin/python3
"""Rewrites oci/layout.ld, which puts the functions that engines' commands run next to each other.

Linux maps a program's file 64 KiB around each fault, so code that is spread out costs every command
time and memory. A function that the list lacks costs only that. Run this as root on x86-64 after a
release build, before figures are published, and build again.
"""

import bisect
import ctypes
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
sys.path[0] = str(PROJECT)

from conformance.support import kernel, sandbox, shell  # noqa: E402
from contrib.bench.harness import Bench, Runtime  # noqa: E402

PROGRAM = PROJECT / "build/bin/stockade"
LINK_MAP = PROJECT / "build/oci/stockade.map"
BREAKPOINT = 0xCC
PR_SET_CHILD_SUBREAPER = 36
TRACE_ME, CONTINUE, GET_REGISTERS, SET_REGISTERS, SET_OPTIONS = 0, 7, 12, 13, 0x4200
FOLLOW_FORKS_AND_EXECS = 0x1E
REGISTER_COUNT, INSTRUCTION_POINTER = 27, 16


def use(runtime: Runtime, bench: Bench) -> None:
    """What engines ask of a runtime for nearly every container."""
    runtime.run(bench.bundle(bench.default_config()))
    config = bench.engine_config()
    process = bench.scratch / "process.json"
    process.write_text(json.dumps(config["process"]))
    config["process"]["args"] = ["/bin/sleep", "86400"]
    container, pid = runtime.create(bench.bundle(config))
    runtime("start", container)
    runtime("state", container)
    runtime("exec", "--process", process, container)
    runtime.destroy(container, pid)


def write_with_breakpoints(copy: Path) -> None:
    """Copies the program, with a breakpoint at the start of each function."""
    code = bytearray(PROGRAM.read_bytes())
    # In this program a function's address is also its offset in the file.
    for address in re.findall(r"^(\w+) \w+ [tTW] ", shell.run("nm", "-S", PROGRAM).stdout, re.M):
        code[int(address, 16)] = BREAKPOINT
    copy.write_bytes(code)
    copy.chmod(0o755)


def ptrace(request: int, pid: int, data: int = 0) -> None:
    kernel.libc("ptrace", request, pid, None, ctypes.c_void_p(data))


def remove_breakpoint(pid: int, original: bytes) -> int:
    """Lets a process that hit a breakpoint go on. Returns the function's offset in the file."""
    registers = (ctypes.c_ulong * REGISTER_COUNT)()
    ptrace(GET_REGISTERS, pid, ctypes.addressof(registers))
    address: int = registers[INSTRUCTION_POINTER] - 1
    registers[INSTRUCTION_POINTER] = address
    ptrace(SET_REGISTERS, pid, ctypes.addressof(registers))
    mappings = re.findall(r"^(\w+)-\w+ \S+ (\w+)", Path(f"/proc/{pid}/maps").read_text(), re.M)
    start, offset = max((int(a, 16), int(b, 16)) for a, b in mappings if int(a, 16) <= address)
    function = offset + address - start
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(address)
        memory.write(original[function:function + 1])
    return function


def functions_run_by(job: Callable[[], None]) -> set[int]:
    if (child := os.fork()) == 0:
        try:
            ptrace(TRACE_ME, 0)
            signal.raise_signal(signal.SIGSTOP)
            kernel.libc("prctl", PR_SET_CHILD_SUBREAPER, 1)
            job()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.waitpid(child, 0)
    ptrace(SET_OPTIONS, child, FOLLOW_FORKS_AND_EXECS)
    ptrace(CONTINUE, child)
    original, functions = PROGRAM.read_bytes(), set()
    while True:
        pid, status = os.wait()
        if os.WIFSTOPPED(status):
            number, is_event = os.WSTOPSIG(status), status >> 16 != 0
            if number == signal.SIGTRAP and not is_event:
                functions.add(remove_breakpoint(pid, original))
            ptrace(CONTINUE, pid, 0 if number in (signal.SIGTRAP, signal.SIGSTOP) else number)
        elif pid == child:
            if status != 0:
                sys.exit("the commands failed")
            return functions


def linker_patterns(functions: set[int]) -> set[str]:
    """A pattern for each input section that contains one of the functions."""
    placed = LINK_MAP.read_text().split("Linker script and memory map")[1]
    sections = sorted((int(address, 16), name, file) for name, address, file in re.findall(
        r"^ (\.text\S*)\s+0x(\w+)\s+0x0*[1-9a-f]\w* (\S+)", placed, re.M))
    patterns = set()
    for function in functions:
        _, name, file = sections[bisect.bisect(sections, function, key=lambda each: each[0]) - 1]
        member = re.fullmatch(r"(.+\.a)\((.+)\)", Path(file).name)
        if "._Z" in name:
            patterns.add(f"*({name})")
        elif member:
            # The C library picks its string functions by the CPU: these are AVX2's and AVX-512's.
            pattern = re.sub(r"-(avx|evex).*\.o", "-[ae]v*.o", member[2])
            patterns.add(f"*{member[1]}:{pattern}({name})")
    return patterns


def main() -> None:
    scratch = sandbox.enter_for_engines(hide_unified=False)
    flags = ["--log", str(scratch / "log"), "--log-format", "json"]
    bench = Bench(Runtime("stockade", PROGRAM, flags), [], scratch, rounds=1)
    # This fills the seccomp cache, so that compiling counts as rare.
    bench.ours.run(bench.bundle(bench.engine_config()))
    traced = Runtime("stockade", scratch / "stockade", flags)
    write_with_breakpoints(traced.path)
    patterns = linker_patterns(functions_run_by(lambda: use(traced, bench)))
    (PROJECT / "oci/layout.ld").write_text("\n".join([
        "/* Written by contrib/bench/layout.py, which says why. */",
        "SECTIONS { .text.common : {", *sorted(patterns), "} } INSERT BEFORE .text;\n"]))


if __name__ == "__main__":
    main()
