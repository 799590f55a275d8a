"""Every start of a study into its sink, until the last one or Ctrl-C."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nonconvex_jax.backends import REFERENCE
from nonconvex_jax.engine import hosts, streaming
from nonconvex_jax.engine.audit import Disagreement
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.engine.fallback import with_fallback
from nonconvex_jax.engine.preparing import prepare
from nonconvex_jax.results.atlas import Atlas
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.study import Study
from nonconvex_jax.results.summary import Summary
from nonconvex_jax.studies.driver import checkpoints, processes
from nonconvex_jax.studies.driver.describing import schema_of
from nonconvex_jax.studies.driver.sinks import R, Sink


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a study.

    Attributes:
        study: The first starts, up to the first unfinished chunk, so that fast runs are not favoured. None
            if no chunk had finished. From `explore`, it is the atlas so far.
    """

    def __init__(self, study: Study | Summary | Atlas | None) -> None:
        kept = "no runs had finished"
        if study is not None:
            what = (
                "the atlas so far is"
                if isinstance(study, Atlas)
                else f"the first {study.num_starts:,} runs are"
            )
            kept = f"{what} in .study (at a prompt, sys.last_value.study)"
        super().__init__(kept)
        self.study = study


def run_request(
    request: Request, sink_type: type[Sink[R]], progress: bool | None, checkpoint: Any = None
) -> R:
    """Call it under `settings.ours`. If the starts are shared, all processes call it together."""
    with hosts.failing_together(request.shared):
        sink_type.check_fits(request)
    with checkpoints.opened(checkpoint, request, sink_type.keep) as file:
        saved_on = None if file is None else file.backend
        if request.shared:
            saved_on = hosts.gather_json(saved_on)[0]

        def attempt(backend: str) -> R:
            with _refusing_doubted_runs(checkpoint, saved_on):
                experiment, schema = _set_up(request, backend, sink_type.keep, file)
                return run_experiment(experiment, schema, sink_type, progress, file, audits=True)

        return with_fallback(
            REFERENCE if (request.backend, saved_on) == ("auto", REFERENCE) else request.backend, attempt
        )


def run_experiment(
    experiment: Experiment,
    schema: Schema,
    sink_type: type[Sink[R]],
    progress: bool | None = None,
    file: checkpoints.Checkpoint | None = None,
    audits: bool = False,
) -> R:
    """Run every start that the file lacks. With `audits`, the first chunk is audited before any is kept."""
    sink = sink_type(experiment, schema)
    for part in processes.gathered(iter(()) if file is None else file.parts(), experiment.plan):
        sink.add(part)
    own = streaming.stream(experiment, sink.reduce, progress, sink.count, audits, sink.num_examples)
    with contextlib.closing(own):
        try:
            for part in processes.gathered(own, experiment.plan):
                if file is not None:
                    file.append(experiment, schema, part)
                sink.add(part)
        except KeyboardInterrupt:
            raise Interrupted(sink.result() if sink.count else None) from None
    return sink.result()


def _set_up(
    request: Request, backend: str, keep: str, file: checkpoints.Checkpoint | None
) -> tuple[Experiment, Schema]:
    """With the defaults that were measured first: when the file was begun, and by the first process."""
    experiment = prepare(request, backend) if file is None else prepare(request, backend, file.check_method)
    schema = schema_of(request, experiment)
    if file is not None:
        experiment, schema = file.adopt(experiment, schema)
    return processes.agree(request, experiment, schema, keep) if request.shared else (experiment, schema)


@contextlib.contextmanager
def _refusing_doubted_runs(checkpoint: Any, saved_on: str | None) -> Iterator[None]:
    try:
        yield
    except Disagreement as error:
        if saved_on in (None, REFERENCE):
            raise
        raise ValueError(
            f'checkpoint {checkpoint} holds runs of the "{saved_on}" backend, which disagrees with '
            f'plain JAX here: {error}; pass another path, or backend="vmap" to keep those runs.'
        ) from error
