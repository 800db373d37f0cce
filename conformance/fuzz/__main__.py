"""Fuzz the parsers with atheris, one target after another. The status is 1 after any finding."""

import argparse
import gc
import hashlib
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import atheris

from conformance.fuzz import mutation

with atheris.instrument_imports(include=["jmapd", "capabilities", "storage"]):
    from conformance.fuzz.targets import TARGETS

MEMORY = 1024**3
CPU_SECONDS_FOR_ONE = 3
LONGEST_INPUT = 4096
_SHARE_OF_STRETCHING = 0.25
_NOTICEABLE_SECONDS = 1
_STUCK_SECONDS = 120
"""libFuzzer's own time-out, for native code that no signal interrupts."""


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow


class Run:
    """One target in a process of its own. It goes on after a finding, and keeps one of a kind."""

    def __init__(self, target, folder, seconds):
        self._target, self._folder, self._seconds = target, folder, seconds
        self._inputs, self._stretching, self._found = 0, 0.0, set()
        self._random = random.Random()

    def start(self):
        corpus, dictionary = self._folder / "corpus", self._folder / "dictionary"
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(self._target.seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        escaped = ("".join(f"\\x{byte:02x}" for byte in w.encode()) for w in self._target.words)
        dictionary.write_text("".join(f'"{word}"\n' for word in escaped))
        with (self._folder / "log").open("w") as log:
            os.dup2(log.fileno(), 2)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        gc.freeze()
        signal.signal(signal.SIGVTALRM, _too_slow)
        options = f"-dict={dictionary}", f"-max_len={LONGEST_INPUT}", f"-timeout={_STUCK_SECONDS}"
        arguments = ["fuzz", str(corpus), f"-artifact_prefix={self._folder}/", *options]
        atheris.Setup(arguments, self._take, custom_mutator=self._mutate)
        atheris.Fuzz()

    def _mutate(self, data, most, seed):
        chance = random.Random(seed)
        if (mutate := mutation.BY_FORM.get(self._target.form)) and chance.random() < 0.9:
            with suppress(ValueError, TypeError):
                data = mutate(self._target, data, chance, lambda s: atheris.Mutate(s, len(s) + 32))
                return data[:most]
        return atheris.Mutate(data, most)

    def _take(self, data):
        self._try(data)
        if (now := time.process_time()) > self._seconds:
            counts = f"{self._inputs:>9,} inputs in {now:.0f} s, {len(self._found)} findings"
            print(f"{self._target.name:20}{counts}", flush=True)
            os._exit(bool(self._found))
        if data and self._stretching < _SHARE_OF_STRETCHING * now:
            short, long = mutation.stretched(data, self._random)
            self._try(short)
            # Four times the input may cost eight times the work. A square would cost sixteen.
            self._try(long, max(8 * (time.process_time() - now), _NOTICEABLE_SECONDS))
            self._stretching += time.process_time() - now

    def _try(self, data, seconds=CPU_SECONDS_FOR_ONE):
        self._inputs += 1
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            self._target.run(data)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            self._keep(data, error)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _keep(self, data, error):
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        last = frames[-2 if isinstance(error, TooSlow) else -1]
        if (kind := (type(error), last.filename, last.lineno)) not in self._found:
            self._found.add(kind)
            path = self._folder / f"finding-{hashlib.sha256(data).hexdigest()[:12]}"
            path.write_bytes(data)
            path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)))
            print(f"  {type(error).__name__} in {last.name}: {path}", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m conformance.fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all, unless some of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=20, help="CPU time for each target")
    parser.add_argument("--keep", type=Path, help="a folder for the corpus and the findings")
    parser.add_argument("--replay", type=Path, help="run this one input instead")
    options = parser.parse_args()
    if unknown := set(options.names) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    chosen = [TARGETS[name] for name in options.names or TARGETS]
    if options.replay:
        for target in chosen:
            target.run(options.replay.read_bytes())
        return 0
    folder, failed = options.keep or Path(tempfile.mkdtemp(prefix="jmapd-fuzz-")), False
    for target in chosen:
        # libFuzzer runs once in a process, and ends it.
        if not (child := os.fork()):
            Run(target, folder / target.name, options.seconds).start()
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(f"{target.name} ended with status {status}: see {folder / target.name}")
            failed = True
        sys.stdout.flush()
    return int(failed)


raise SystemExit(main())
