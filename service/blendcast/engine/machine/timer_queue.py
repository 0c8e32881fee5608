"""When to look at each stream again. One timer covers all of its deadlines, and may be early but never late.

The queue is a heap ordered by time and then by stream name. An entry is obsolete once it differs from its
stream's `timer_time`.
"""

from blendcast.engine.machine.containers import BY_STREAM_NAME, HEAP_ENTRY_SIZE, push_heap
from blendcast.engine.machine.jit import compiled
from blendcast.engine.machine.records import NEVER, Stream
from blendcast.engine.machine.state import EngineState


@compiled
def set_timer(state: EngineState, stream: Stream, time: int) -> None:
    """Make the timer of `stream` due at `time`, unless it is due earlier."""
    if time >= stream.timer_time:
        return
    stream.timer_time = time
    registers = state.registers
    if (registers.timer_count + 1) * HEAP_ENTRY_SIZE <= len(state.timer_queue):
        _push_timer(state, stream)
        return
    registers.timer_count = 0  # the queue has room for two entries a stream, so at least half are obsolete
    for stream_index in range(registers.stream_row_count):
        if state.streams[stream_index].exists and state.streams[stream_index].timer_time != NEVER:
            _push_timer(state, state.streams[stream_index])


@compiled
def _push_timer(state: EngineState, stream: Stream) -> None:
    registers = state.registers
    push_heap(
        state,
        state.timer_queue,
        registers.timer_count,
        float(stream.timer_time),
        BY_STREAM_NAME,
        stream.index,
    )
    registers.timer_count += 1
