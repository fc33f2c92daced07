"""A process that judges cases, and is replaced when a case kills it, hangs it or spoils its CUDA context."""

import gc
import multiprocessing
import tempfile
import time
from pathlib import Path

import torch

from support import Compiled, bytecode
from support.devices import prefer_specialized_tiles
from support.models import forget_packages

from .cases import case_of
from .judge import describe, judge
from .themes import draw_graph
from .verdicts import Outcome, Verdict

CASES_FOR_A_PROCESS = 300
"""Triton never unloads a kernel, so a process grows."""
STARTUP_SECONDS = 300


class OutOfTimeError(Exception):
    """The whole run's time is up."""


class Worker:
    def __init__(self, examine, *, timeout, deadline):
        """`examine` judges a case in the process, so it must pickle. `deadline` is on the monotonic clock."""
        self._examine, self._timeout, self._deadline = examine, timeout, deadline
        self._process, self._pipe, self._served = None, None, 0

    def judge_seed(self, seed, scale):
        try:
            self._send((seed, scale))
            drawn = self._receive(self._timeout)
        except (EOFError, TimeoutError):
            self.stop()
            return Outcome(Verdict.SKIPPED, "onnxruntime died or hung while the graph was drawn")
        if isinstance(drawn, Outcome):
            return drawn
        verdict, detail = self._outcome()
        return Outcome(verdict, f"[{drawn}] {detail}")

    def judge_case(self, case):
        self._send(case)
        return self._outcome()

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _send(self, job):
        if self._process is None or self._served == CASES_FOR_A_PROCESS or not self._process.is_alive():
            self._start()
        self._served += 1
        self._pipe.send(job)

    def _start(self):
        self.stop()
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._pipe, far_end = context.Pipe()
        self._process, self._served = context.Process(target=_serve, args=(far_end, self._examine), daemon=True), 0
        self._process.start()
        far_end.close()
        try:
            self._receive(STARTUP_SECONDS)
        except (EOFError, TimeoutError) as error:
            raise RuntimeError("a worker could not start") from error

    def _outcome(self):
        try:
            outcome, is_spoiled = self._receive(self._timeout)
        except EOFError:
            self._process.join(5)
            outcome, is_spoiled = Outcome(Verdict.DIED, f"with exit code {self._process.exitcode}"), True
        except TimeoutError:
            outcome, is_spoiled = Outcome(Verdict.HUNG, f"no answer in {self._timeout:g} s"), True
        if is_spoiled:
            self.stop()
        return outcome

    def _receive(self, seconds):
        left = self._deadline - time.monotonic()
        if left <= 0 or not self._pipe.poll(min(seconds, left)):
            raise TimeoutError if seconds < left else OutOfTimeError
        try:
            return self._pipe.recv()
        except ConnectionResetError as error:  # It died before it had read its job.
            raise EOFError from error


def examine_on(device, scratch, case, *, specializes=False):
    def load(package):
        if specializes:
            prefer_specialized_tiles(package)
        return package.load(device)

    """Judge a case with its package in a new folder under `scratch`."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:

        def build(model, **options):
            return Compiled(model, Path(folder) / "pkg", load, **options)

        try:
            return judge(case, build)
        finally:
            forget_packages()


def _serve(pipe, examine):
    torch.set_num_threads(1)
    bytecode.share_between_packages()
    gc.freeze()  # Closing a model collects garbage, which would otherwise walk through all of torch.
    pipe.send("ready")
    while True:
        case = pipe.recv()
        if isinstance(case, tuple):
            try:
                case = case_of(draw_graph(*case))
            except Exception as error:
                pipe.send(Outcome(Verdict.FUZZER_ERROR, describe(error)))
                continue
            pipe.send(str(case))
        try:
            outcome = examine(case)
        except Exception as error:
            outcome = Outcome(Verdict.FUZZER_ERROR, describe(error))
        # A CUDA error sticks to its process, and would fail every later case.
        has_raised = outcome.verdict in (Verdict.CRASHED, Verdict.FUZZER_ERROR)
        pipe.send((outcome, has_raised and torch.cuda.is_initialized()))
