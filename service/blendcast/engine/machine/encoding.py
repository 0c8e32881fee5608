"""Assembles the JSON of the output batch, byte for byte as msgspec encodes each `Blend`.

All text comes from msgspec. Names were encoded when they were interned. `write_template` joins them and
leaves the numbers out, msgspec encodes those as one array, and `insert_numbers` puts them in place. That
spares a Python object for each blend and each weight.
"""

import numpy as np

from blendcast.engine.machine.checksums import format_integer
from blendcast.engine.machine.jit import compiled, entry_point
from blendcast.engine.machine.records import NONE, POINT_LEVEL, BlendReason, BlendRow, Symbol
from blendcast.engine.machine.state import Bytes, EngineState, Ints
from blendcast.learning.jit import copy_bytes

# Upper bounds, for sizing the template.
MAX_BLEND_SYNTAX_BYTES = 192
MAX_LEVEL_SYNTAX_BYTES = 32
MAX_NAME_SYNTAX_BYTES = 2
MAX_INTERVAL_SYNTAX_BYTES = 32
MAX_LEVEL_NUMBERS = 5

_FRAGMENTS = (
    b'{"type":"blend","stream":',
    b',"round":',
    b',"value":',
    b',"revision":',
    b',"horizon":',
    b',"missing":',
    b',"offset":',
    b',"intervals":',
    b"",
    *(b',"reason":"%s","weights":' % reason.name.lower().encode() for reason in BlendReason),
)
_STREAM, _ROUND, _VALUE, _REVISION, _HORIZON, _MISSING, _OFFSET, _INTERVALS, _WEIGHTS, _FIRST_REASON = range(
    10
)
_FRAGMENT_TEXT = np.frombuffer(b"".join(_FRAGMENTS), np.uint8)
_FRAGMENT_STARTS = np.cumsum([0, *map(len, _FRAGMENTS)])
_COMMA, _COLON, _QUOTE, _OPEN_BRACE, _CLOSE_BRACE, _OPEN_BRACKET, _CLOSE_BRACKET = b',:"{}[]'


@entry_point
def write_template(state: EngineState, offsets: Ints) -> int:
    """Write each blend's stream name in UTF-8 and then its JSON without numbers. Return the number count.

    `offsets` receives 0, and then the end of each name and each JSON text.
    """
    cursor = state.json_cursor
    cursor.text_length = 0
    cursor.number_count = 0
    offsets[0] = 0
    level_start = 0
    interval_start = 0
    missing_start = 0
    for blend_index in range(state.registers.blend_count):
        blend = state.blends[blend_index]
        name = state.stream_names[blend.stream]
        _write_bytes(state, state.symbol_text, name.text_start + name.text_length, name.utf8_length)
        offsets[2 * blend_index + 1] = cursor.text_length
        _write_blend(state, blend, level_start, interval_start, missing_start)
        offsets[2 * blend_index + 2] = cursor.text_length
        level_start = blend.level_end
        interval_start = blend.interval_end
        missing_start = blend.missing_end
    return cursor.number_count


@entry_point
def insert_numbers(state: EngineState, number_array: Bytes, text: Bytes, offsets: Ints) -> None:
    """Merge the template and the JSON array `number_array` into `text`, and update `offsets` to match."""
    template_position = 0
    array_position = 1  # past the bracket
    text_position = 0
    number_index = 0
    for offset_index in range(1, len(offsets)):
        while template_position < offsets[offset_index]:
            end = offsets[offset_index]
            if number_index < state.json_cursor.number_count:
                end = min(end, state.json_number_positions[number_index])
            copy_bytes(text, text_position, state.json_template, template_position, end - template_position)
            text_position += end - template_position
            template_position = end
            if end == offsets[offset_index]:
                break
            while number_array[array_position] != _COMMA and number_array[array_position] != _CLOSE_BRACKET:
                text[text_position] = number_array[array_position]
                text_position += 1
                array_position += 1
            array_position += 1
            number_index += 1
        offsets[offset_index] = text_position


@compiled
def _write_blend(
    state: EngineState, blend: BlendRow, level_start: int, interval_start: int, missing_start: int
) -> None:
    _write_fragment(state, _STREAM)
    _write_symbol(state, state.stream_names[blend.stream])
    _write_fragment(state, _ROUND)
    _write_symbol(state, state.labels[blend.label])
    _write_field(state, _VALUE, level_start, blend.level_end)
    _write_fragment(state, _REVISION)
    digits = format_integer(state, blend.revision)
    _write_bytes(state, digits, 0, len(digits))
    _write_fragment(state, _FIRST_REASON + blend.reason)
    _write_field(state, _WEIGHTS, level_start, blend.level_end)
    if blend.horizon != NONE:
        _write_fragment(state, _HORIZON)
        _write_symbol(state, state.labels[blend.horizon])
    if missing_start < blend.missing_end:
        _write_fragment(state, _MISSING)
        for position in range(missing_start, blend.missing_end):
            _write_byte(state, _OPEN_BRACKET if position == missing_start else _COMMA)
            _write_symbol(state, state.expert_names[state.missing_experts[position]])
        _write_byte(state, _CLOSE_BRACKET)
    _write_field(state, _OFFSET, level_start, blend.level_end)
    if interval_start < blend.interval_end:
        _write_intervals(state, interval_start, blend.interval_end)
    _write_byte(state, _CLOSE_BRACE)


@compiled
def _write_intervals(state: EngineState, start: int, end: int) -> None:
    _write_fragment(state, _INTERVALS)
    for position in range(start, end):
        row = state.blend_intervals[position]
        _write_byte(state, _OPEN_BRACE if position == start else _COMMA)
        _write_byte(state, _QUOTE)
        digits = format_integer(state, row.percent)
        _write_bytes(state, digits, 0, len(digits))
        _write_byte(state, _QUOTE)
        _write_byte(state, _COLON)
        _write_byte(state, _OPEN_BRACKET)
        _write_number(state, row.low)
        _write_byte(state, _COMMA)
        _write_number(state, row.high)
        _write_byte(state, _CLOSE_BRACKET)
    _write_byte(state, _CLOSE_BRACE)


@compiled
def _write_field(state: EngineState, field: int, level_start: int, level_end: int) -> None:
    """Write `field` for a point, or as an object by level for quantiles. Omit it if no level has it."""
    written_count = 0
    is_point = state.blend_levels[level_start].level == POINT_LEVEL
    for level_index in range(level_start, level_end):
        row = state.blend_levels[level_index]
        if field == _OFFSET and row.offset == 0.0:
            continue
        if written_count == 0:
            _write_fragment(state, field)
        if not is_point:
            _write_byte(state, _COMMA if written_count else _OPEN_BRACE)
            _write_byte(state, _QUOTE)
            _write_number(state, row.level)
            _write_byte(state, _QUOTE)
            _write_byte(state, _COLON)
        _write_field_value(state, field, level_index)
        written_count += 1
    if written_count and not is_point:
        _write_byte(state, _CLOSE_BRACE)


@compiled
def _write_field_value(state: EngineState, field: int, level_index: int) -> None:
    row = state.blend_levels[level_index]
    if field == _WEIGHTS:
        weight_start = state.blend_levels[level_index - 1].weight_end if level_index else 0
        for position in range(weight_start, row.weight_end):
            _write_byte(state, _OPEN_BRACE if position == weight_start else _COMMA)
            _write_symbol(state, state.expert_names[state.weight_experts[position]])
            _write_byte(state, _COLON)
            _write_number(state, state.weights[position])
        _write_byte(state, _CLOSE_BRACE)
    else:
        _write_number(state, row.value if field == _VALUE else row.offset)


@compiled
def _write_fragment(state: EngineState, fragment: int) -> None:
    start = _FRAGMENT_STARTS[fragment]
    _write_bytes(state, _FRAGMENT_TEXT, start, _FRAGMENT_STARTS[fragment + 1] - start)


@compiled
def _write_symbol(state: EngineState, symbol: Symbol) -> None:
    _write_bytes(state, state.symbol_text, symbol.text_start, symbol.text_length)


@compiled
def _write_bytes(state: EngineState, source: Bytes, start: int, length: int) -> None:
    copy_bytes(state.json_template, state.json_cursor.text_length, source, start, length)
    state.json_cursor.text_length += length


@compiled
def _write_byte(state: EngineState, byte: int) -> None:
    state.json_template[state.json_cursor.text_length] = byte
    state.json_cursor.text_length += 1


@compiled
def _write_number(state: EngineState, number: float) -> None:
    cursor = state.json_cursor
    state.json_numbers[cursor.number_count] = number
    state.json_number_positions[cursor.number_count] = cursor.text_length
    cursor.number_count += 1
