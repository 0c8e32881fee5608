"""The engine: the rules for rounds, as one compiled state machine over columnar batches.

    records (msgspec) ─┐
    tables (columns)  ─┼─> input tables ─> machine ─> rule kernels ─> OutputBatch ─> JSON records or columns
    single requests   ─┘

Other packages use only the names exported here.
"""

from blendcast.engine.batch import EventBatch
from blendcast.engine.decoding import DecodedRecords, RecordLines, decode_records
from blendcast.engine.engine import Engine
from blendcast.engine.events import (
    Blend,
    BlendReason,
    Control,
    Delete,
    Event,
    InvalidEventError,
    Label,
    Mute,
    Outcome,
    Prediction,
    Reason,
    Rejection,
    Reset,
    Retire,
    Tick,
    Unmute,
    Value,
)
from blendcast.engine.groups import Placement
from blendcast.engine.inspection import RoundInfo, SeriesBatch, SeriesInfo, StreamInfo
from blendcast.engine.labels import compute_key
from blendcast.engine.limits import MAX_EXPERTS, MAX_NAME_LENGTH, MAX_RECORD_BYTES
from blendcast.engine.machine.records import Phase
from blendcast.engine.messages import NO_PENDING_ROUND_MESSAGE
from blendcast.engine.output import BLEND_REASON_NAMES, Counts, EncodedRecords, Mismatch, OutputBatch
from blendcast.engine.policy import Policy, parse_duration
from blendcast.engine.regrouping import LearningChangedError
from blendcast.engine.requests import UNNAMED_LABEL, RequestRejectedError
from blendcast.engine.snapshot.format import (
    FORMAT_VERSION,
    StateError,
    StateKey,
    StateRecord,
    format_state_key,
    open_sealed,
    parse_state_key,
    seal,
)
from blendcast.engine.snapshot.loader import LoadedStream, SnapshotLoader
from blendcast.engine.snapshot.policies import dump_policies, parse_policies
from blendcast.engine.state_file import load_engine, save_engine
from blendcast.engine.warm_up import compile_engine

__all__ = [
    "BLEND_REASON_NAMES",
    "FORMAT_VERSION",
    "MAX_EXPERTS",
    "MAX_NAME_LENGTH",
    "MAX_RECORD_BYTES",
    "NO_PENDING_ROUND_MESSAGE",
    "UNNAMED_LABEL",
    "Blend",
    "BlendReason",
    "Control",
    "Counts",
    "DecodedRecords",
    "Delete",
    "EncodedRecords",
    "Engine",
    "Event",
    "EventBatch",
    "InvalidEventError",
    "Label",
    "LearningChangedError",
    "LoadedStream",
    "Mismatch",
    "Mute",
    "Outcome",
    "OutputBatch",
    "Phase",
    "Placement",
    "Policy",
    "Prediction",
    "Reason",
    "RecordLines",
    "Rejection",
    "RequestRejectedError",
    "Reset",
    "Retire",
    "RoundInfo",
    "SeriesBatch",
    "SeriesInfo",
    "SnapshotLoader",
    "StateError",
    "StateKey",
    "StateRecord",
    "StreamInfo",
    "Tick",
    "Unmute",
    "Value",
    "compile_engine",
    "compute_key",
    "decode_records",
    "dump_policies",
    "format_state_key",
    "load_engine",
    "open_sealed",
    "parse_duration",
    "parse_policies",
    "parse_state_key",
    "save_engine",
    "seal",
]
