"""Compiling a case, calling it, and giving a verdict."""

import traceback
from pathlib import Path

from onnx2triton import CompileError

from .calls import AliasError, Caller, schedule
from .compare import Answers
from .oracle import open_session
from .verdicts import Outcome, Verdict

MAX_MESSAGE_LENGTH = 300


def judge(case, build):
    """The first failure, or else the most notable outcome. `build` is as the fixture of that name."""
    try:
        session = open_session(case.model)
        answers = [Answers(case, feed, session.run(None, feed)) for feed in case.feeds]
    except Exception as error:
        return Outcome(Verdict.SKIPPED, describe(error))

    file = case.file
    try:
        model = build(file, **case.options).model
    except Exception as error:
        return Outcome(Verdict.REFUSED if isinstance(error, CompileError) else Verdict.CRASHED, describe(error))

    notable = Outcome(Verdict.OK)
    for outcome in _outcomes(case, model, answers):
        if outcome.verdict is Verdict.CRASHED:
            return outcome  # After a CUDA error, closing would raise too.
        if outcome.verdict is not Verdict.OK:
            notable = outcome
        if outcome.verdict.is_failure:
            break
    model.close()
    return notable


def _outcomes(case, model, answers):
    call, feeds, first_outputs = Caller(model), case.file_feeds, {}
    for number, (run, as_torch) in enumerate(schedule(len(feeds), model.device)):
        try:
            outputs = call(feeds[run], as_torch)
        except Exception as error:
            outcomes = [Outcome(_verdict_for(error), describe(error))]
        else:
            changed = _changed_outputs(case, first_outputs[run], outputs) if run in first_outputs else []
            outcomes = answers[run].compare(outputs) if changed or run not in first_outputs else []
            if changed and case.is_repeatable:
                outcomes.append(Outcome(Verdict.UNSTABLE, f"{changed[0]} has other bits than at the first such call"))
            first_outputs.setdefault(run, outputs)
        shapes = " ".join(f"{name}{list(array.shape)}" for name, array in feeds[run].items())
        for verdict, detail in outcomes:
            yield Outcome(verdict, f"call {number} with {shapes}: {detail}")


def _changed_outputs(case, earlier, later):
    return [
        port.name
        for port, before, after in zip(case.model.graph.output, earlier, later, strict=True)
        if before.shape != after.shape or before.tobytes() != after.tobytes()
    ]


def _verdict_for(error):
    if isinstance(error, AliasError):
        return Verdict.ALIASED
    # The interpreter adds a note to whatever a kernel raises.
    if type(error) not in (ValueError, IndexError) or hasattr(error, "__notes__"):
        return Verdict.CRASHED
    return Verdict.DOCUMENTED if "shapes that broadcast" in str(error) else Verdict.REJECTED


def describe(error):
    """In one line. Triton quotes a kernel's source before it says what is wrong, so the message's end is kept."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = " ".join(" ".join([str(error), *getattr(error, "__notes__", [])]).split())
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {message[-MAX_MESSAGE_LENGTH:]}"
