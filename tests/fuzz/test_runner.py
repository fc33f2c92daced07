"""The command, and workers whose cases end badly. The stand-ins for the judge run in the workers' processes."""

import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from .cases import case_of
from .runner import Options, Runner
from .settings import SMALL
from .themes import draw_graph
from .verdicts import Outcome, Verdict
from .worker import OutOfTimeError, Worker


def model_of(seed):
    return case_of(draw_graph(seed, SMALL)).model


def end_badly(deadly, endless, case):
    if case.model == deadly:
        os.kill(os.getpid(), signal.SIGKILL)
    if case.model == endless:
        threading.Event().wait()
    return Outcome(Verdict.OK)


def has_matmul(model):
    return any(node.op_type == "MatMul" for node in model.graph.node)


def seed_with_matmul():
    return next(seed for seed in range(100) if has_matmul(model := model_of(seed)) and len(model.graph.node) > 20)


def blame_matmul(case):
    return Outcome(Verdict.WRONG, "planted") if has_matmul(case.model) else Outcome(Verdict.OK)


def test_the_run_goes_on_after_a_death_and_a_hang(capsys):
    runner = Runner(partial(end_badly, model_of(1), model_of(2)), Options(SMALL, timeout=5, shrinks=False))
    assert runner.run(range(4)) == {Verdict.OK: 2, Verdict.DIED: 1, Verdict.HUNG: 1}
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:3] for line in lines] == [["seed", "1", "DIED"], ["seed", "2", "HUNG"]]


def test_a_seed_that_outlasts_the_run_gets_no_verdict():
    runner = Runner(partial(end_badly, None, model_of(0)), Options(SMALL, seconds=1))
    assert not runner.run(range(4))


def test_a_failure_is_shrunk_printed_and_saved(capsys, tmp_path):
    seed = seed_with_matmul()
    assert Runner(blame_matmul, Options(SMALL, jobs=2, folder=tmp_path)).run([seed]) == {Verdict.WRONG: 1}

    line, report = capsys.readouterr().out.split("\n", 1)
    assert line.startswith(f"seed {seed} WRONG") and line.endswith("planted")
    assert [node.op_type for node in onnx.parser.parse_model(report).graph.node] == ["MatMul"]
    saved = onnx.load(tmp_path / f"{seed}.onnx")
    assert list(np.load(tmp_path / f"{seed}.inputs0.npz")) == [port.name for port in saved.graph.input]


def test_a_failure_is_printed_as_it_stands_when_the_time_for_shrinking_is_up(capsys, monkeypatch):
    def run_out_of_time(worker, case):
        raise OutOfTimeError

    monkeypatch.setattr(Worker, "judge_seed", lambda *_: Outcome(Verdict.WRONG))
    monkeypatch.setattr(Worker, "judge_case", run_out_of_time)
    seed = seed_with_matmul()
    assert Runner(None, Options(SMALL)).run([seed]) == {Verdict.WRONG: 1}
    _, report = capsys.readouterr().out.split("\n", 1)
    assert len(onnx.parser.parse_model(report).graph.node) == len(model_of(seed).graph.node)


def test_the_command_ends_with_the_count_of_each_verdict():
    command = [sys.executable, "-m", "fuzz", "--seeds", "0:2,5"]
    finished = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stdout.startswith("3 of 3 seeds on cpu")
    assert finished.stdout.endswith("0 failing: 3 ok\n")
