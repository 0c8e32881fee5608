"""The golden test's only use of the engine."""

from collections import Counter

from blendcast.engine import Engine, load_engine, parse_policies, save_engine
from tests.formats.description import describe_engine
from tests.golden.cases import EngineOutput


def run_engine(policies, input_segments, *, state=None, first_index=0):
    """Process each segment of (timestamp, record) inputs on one engine, and yield an `EngineOutput` for it.

    The engine starts from the state file `state`, or else empty under `policies`. The first record has the
    index `first_index`.
    """
    engine = load_engine(state) if state else Engine(parse_policies(policies))
    for inputs in input_segments:
        blends = []
        rejections = []
        counters = Counter()
        for index, (timestamp_ms, record) in enumerate(inputs, first_index):
            for rejection in engine.process_records([record], timestamp_ms):
                rejections.append((index, str(rejection.reason), rejection.message))
            output = engine.take_output(encode=True)
            blends += [(index, value.decode()) for value in output.records.list_values()]
            counters.update(output.counts.to_dict())
        first_index += len(inputs)
        saved_state = save_engine(engine)
        # Describing an engine computes the blends of its open rounds, so describe a copy.
        description = describe_engine(load_engine(saved_state))
        yield EngineOutput(blends, rejections, dict(sorted(counters.items())), saved_state, description)
