"""`--workers N`: forks the processes that serve, passes signals on, and replaces any that ends.

This process has no thread, no event loop and no open store, so it is safe to fork at any time.
"""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Self

from jmapd.monitoring.counters import Counters
from jmapd.monitoring.events import event
from storage.errors import SetupError

_STOPS = {signal.SIGTERM, signal.SIGINT}
_SIGNALS = {*_STOPS, signal.SIGHUP}
_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
_SETTLED_SECONDS = 30
"""A worker that has lived this long is not one of a series that fail."""

Report = Callable[[list[str] | SetupError], None]
"""A worker calls it once: with what the operator is to be told when it serves, or why it cannot."""
Work = Callable[[bool, Report], int]
"""What a worker runs, given whether it sets the store up. It returns its status."""


@dataclass
class _Seat:
    number: int
    process: BaseProcess | None = None
    reports: Connection | None = None
    """Until it has reported."""
    has_failed: bool = False
    """The last worker that was started in it could not serve."""
    started_at: float = 0.0
    delay: float = 0.0
    due_at: float = 0.0


class Supervisor:
    def __init__(self, count: int, counters: Counters, work: Work) -> None:
        self._seats = [_Seat(number) for number in range(count)]
        self._counters = counters
        self._work = work
        self._is_stopping = False

    def __enter__(self) -> Self:
        self._signals, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        signal.set_wakeup_fd(self._bell.fileno())
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        # Only this process holds the end for writing, so its death is an end of file for all.
        self._lifeline = os.pipe()
        return self

    def __exit__(self, *_: object) -> None:
        signal.set_wakeup_fd(-1)
        self._signals.close()
        self._bell.close()
        for descriptor in self._lifeline:
            os.close(descriptor)
        for process in self._running():
            process.kill()
            process.join()

    def start(self) -> list[str] | None:
        """Return the first worker's report once all serve, or None if a signal stops the start.

        The first starts alone, since it may have a store to set up or to migrate.
        """
        reports: list[list[str]] = []
        for group in self._seats[:1], self._seats[1:]:
            for seat in group:
                self._fork(seat, is_first=seat.number == 0)
            for seat in group:
                while seat.reports and not self._is_stopping:
                    self._wait([seat.reports], None)
                    if not self._is_stopping and seat.reports.poll():
                        if isinstance(report := _receive(seat), SetupError):
                            raise report
                        reports.append(report)
            if self._is_stopping:
                return None
        return reports[0]

    def watch(self) -> None:
        """Keep every seat filled, until a signal asks for a stop or no worker can be started."""
        while not self._is_stopping:
            for seat in self._seats:
                self._tend(seat)
            due = [seat.due_at - time.monotonic() for seat in self._seats if not seat.process]
            stirring = [seat.reports for seat in self._seats if seat.reports]
            self._wait([*stirring, *(p.sentinel for p in self._running())], min(due, default=None))

    def stop(self, seconds: float) -> bool:
        """Say whether every worker stopped in good order within that time."""
        running, deadline = self._running(), time.monotonic() + seconds
        for process in running:
            process.terminate()
        for process in running:
            process.join(max(deadline - time.monotonic(), 0))
        # One that was still starting had nothing to finish, and died of the signal.
        return all(process.exitcode in (0, *(-each for each in _STOPS)) for process in running)

    def _running(self) -> list[BaseProcess]:
        return [seat.process for seat in self._seats if seat.process]

    def _wait(self, sources: list[Connection | int], seconds: float | None) -> None:
        if self._signals in wait([self._signals, *sources], seconds):
            received = set(self._signals.recv(4096))
            self._is_stopping |= not received.isdisjoint(_STOPS)
            if signal.SIGHUP in received:
                for process in self._running():
                    if process.pid and process.is_alive():
                        os.kill(process.pid, signal.SIGHUP)

    def _tend(self, seat: _Seat) -> None:
        now = time.monotonic()
        has_ended = seat.process is not None and not seat.process.is_alive()
        if seat.reports and (has_ended or seat.reports.poll()):
            seat.has_failed = isinstance(report := _receive(seat), SetupError)
            if all(each.has_failed for each in self._seats):
                # Holding the ports with nobody to serve them would leave clients hanging.
                raise SetupError(f"No worker can be started. {report}")
            if seat.has_failed:
                event("worker_failed", str(report), logging.ERROR, worker=seat.number)
            else:
                event("worker_started", "A worker has been replaced", worker=seat.number)
        if seat.process and has_ended:
            has_settled = now - seat.started_at > _SETTLED_SECONDS
            seat.delay = 0 if has_settled else min(seat.delay * 2 or _FIRST_DELAY, _LONGEST_DELAY)
            status = seat.process.exitcode
            seat.process.close()
            seat.process, seat.due_at = None, now + seat.delay
            self._counters.bury(seat.number)
            text = "A worker ended, and is started again"
            event("worker_ended", text, logging.ERROR, worker=seat.number, status=status)
        elif seat.process is None and now >= seat.due_at:
            try:
                self._fork(seat, is_first=False)
            except OSError as error:
                seat.due_at = now + _LONGEST_DELAY
                text = f"Cannot fork: {error.strerror}"
                event("worker_failed", text, logging.ERROR, worker=seat.number)

    def _fork(self, seat: _Seat, *, is_first: bool) -> None:
        context = multiprocessing.get_context("fork")
        reports, reporter = context.Pipe(duplex=False)
        process = context.Process(target=self._be_worker, args=(seat.number, is_first, reporter))
        # A signal for the worker must not reach the handlers that it inherits.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            with reporter:
                process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        seat.process, seat.reports, seat.started_at = process, reports, time.monotonic()

    def _be_worker(self, number: int, is_first: bool, reporter: Connection) -> None:
        def follow_supervisor() -> None:
            os.read(self._lifeline[0], 1)
            os._exit(1)

        signal.set_wakeup_fd(-1)
        for each in _STOPS:
            signal.signal(each, signal.SIG_DFL)
        os.close(self._lifeline[1])
        threading.Thread(target=follow_supervisor, name="lifeline", daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        self._counters.become(number)
        # Returning would have multiprocessing close the parsing pool's queue, and then wait for
        # processes that can no longer be told to end. They end when this one does.
        os._exit(self._work(is_first, reporter.send))


def _receive(seat: _Seat) -> list[str] | SetupError:
    assert seat.reports
    with seat.reports as reports:
        seat.reports = None
        try:
            report: list[str] | SetupError = reports.recv()
        except EOFError:
            return SetupError(f"Worker {seat.number} ended while it was starting")
        return report
