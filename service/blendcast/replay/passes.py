"""One pass over a source: runs its events through an engine for each rule, and scores the result."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from blendcast.engine import Counts, Engine, Mismatch, OutputBatch, Policy
from blendcast.learning.jit import Floats
from blendcast.replay.analysis import AnalyzedRounds, analyze_rounds
from blendcast.replay.rejections import RejectionLog
from blendcast.replay.round_buffer import RoundBuffer
from blendcast.replay.series_scores import SeriesScores
from blendcast.replay.sources import EventSource
from blendcast.replay.states import EngineFactory


@dataclass(frozen=True, kw_only=True)
class PassOptions:
    rules: Mapping[str, Sequence[Policy]]
    """Output, counts, rejections and the analysis come from the first."""
    engines: EngineFactory
    report_progress: Callable[[float], None]
    analyzes: bool = False
    """Whether to compute the scores that need all learned rounds."""
    strict: bool = False
    keeps_engine: bool = False
    handle_output: Callable[[OutputBatch], None] | None = None
    """It may be called from several threads, each with its own streams."""
    encodes_output: bool = False


@dataclass(kw_only=True)
class PartResult:
    """The result for the streams of one engine. The lists have an entry for each rule."""

    rejections: RejectionLog
    scores: list[SeriesScores] = field(default_factory=list)
    absolute_errors: list[Floats] = field(default_factory=list)
    analyses: list[AnalyzedRounds] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    mismatch: Mismatch | None = None
    engine: Engine | None = None


def run_pass(source: EventSource, options: PassOptions) -> list[PartResult]:
    """Process `source`, with its streams divided among threads unless the engines start from a state."""
    parts = source.split_streams() if options.engines.state is None else [source]
    fractions = [0.0] * len(parts)
    is_cancelled = threading.Event()

    def run_part(index: int) -> PartResult:
        def report_progress(fraction: float) -> None:
            if is_cancelled.is_set():
                raise CancelledError
            fractions[index] = fraction
            options.report_progress(sum(fractions) / len(parts))

        return _run_part(parts[index], options, report_progress)

    if len(parts) == 1:
        return [run_part(0)]
    executor = ThreadPoolExecutor(min(os.process_cpu_count() or 1, pl.thread_pool_size()))
    try:
        return list(executor.map(run_part, range(len(parts))))
    finally:
        is_cancelled.set()
        executor.shutdown(cancel_futures=True)


def iterate_outputs(source: EventSource, engine: Engine, *, encode: bool = False) -> Iterator[OutputBatch]:
    """Run `source` through `engine`, and yield its output. The last batch has the blends of open rounds."""
    for chunk in source.iterate_chunks():
        chunk.feed_engine(engine)
        yield engine.take_output(encode=encode)
    yield _finish_input(engine, encode=encode)


def _finish_input(engine: Engine, *, encode: bool) -> OutputBatch:
    engine.finish_backfills()
    engine.preview_open_blends()
    return engine.take_output(encode=encode)


def _run_part(
    source: EventSource,
    options: PassOptions,
    report_progress: Callable[[float], None],
) -> PartResult:
    result = PartResult(rejections=RejectionLog(options.strict))
    engines = [options.engines.create_engine(policies) for policies in options.rules.values()]
    main_engine = engines[0]
    buffers = {}
    for engine in engines if options.analyzes else ():
        engine.collect_learned_values(True)
        buffers[engine] = RoundBuffer(source, keeps_predictions=engine is main_engine)

    def handle_output(engine: Engine, output: OutputBatch) -> None:
        if buffer := buffers.get(engine):
            buffer.add_output(output)
            engine.collect_learned_values(not buffer.is_full)
        if engine is main_engine:
            result.counts += output.counts
            result.mismatch = result.mismatch or output.mismatch
            if options.handle_output:
                options.handle_output(output)

    for chunk in source.iterate_chunks():
        for engine in engines:
            rejections = chunk.feed_engine(engine)
            if engine is main_engine:
                result.rejections.add_rejections(rejections, chunk.locate_rejection)
            handle_output(engine, engine.take_output(encode=options.encodes_output and engine is main_engine))
        report_progress(chunk.progress)

    for engine in engines:
        handle_output(engine, _finish_input(engine, encode=options.encodes_output and engine is main_engine))
        scores = SeriesScores.read(engine)
        result.scores.append(scores)
        if buffer := buffers.pop(engine, None):
            absolute_errors, batches = buffer.take_rounds(scores)
            result.absolute_errors.append(absolute_errors)
            result.analyses += [analyze_rounds(batch, buffer.experts.names) for batch in batches]
        else:
            result.absolute_errors.append(np.full(len(scores.series), np.nan))
    result.engine = main_engine if options.keeps_engine else None
    return result
