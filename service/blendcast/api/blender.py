"""The service's engine as one object, for a program that has its predictions at hand."""

import math
from pathlib import Path
from typing import Any, Self, overload

from blendcast.api.arguments import (
    AnyLabel,
    File,
    Points,
    Quantiles,
    label_from,
    number_from,
    policies_from,
    values_from,
)
from blendcast.engine import (
    NO_PENDING_ROUND_MESSAGE,
    UNNAMED_LABEL,
    Engine,
    Label,
    RequestRejectedError,
    load_engine,
    save_engine,
)
from blendcast.errors import BlendcastError
from blendcast.learning.scores import Scorecard
lazy from blendcast.api import frame_blending
lazy from blendcast.util.files import replace_atomically

DEFAULT_STREAM = "default"


class Blender:
    """Blends predictions and learns from outcomes, with the same numbers as the service.

    Takes the settings of `[defaults]` as keywords, and a whole settings file as `config`.
    No time passes here, so `wait`, `settle` and `expire` have no effect. Use it from one thread at a time.
    A call that raises changes nothing.

    >>> blender = Blender(rule="ewa", eta=1.0)
    >>> blender.predict({"low": 0.0, "high": 1.0})
    0.5
    >>> blender.learn(1.0)
    >>> round(blender.predict({"low": 0.0, "high": 1.0}), 3)
    0.731
    """

    def __init__(self, *, config: File | None = None, **settings: object) -> None:
        self._attach_engine(Engine(policies_from(config, settings)))

    @overload
    def predict(  # type: ignore[overload-overlap]  # only where every expert sleeps, which raises
        self,
        values: Points,
        round: AnyLabel | None = None,
        *,
        stream: str = DEFAULT_STREAM,
        horizon: AnyLabel | None = None,
    ) -> float: ...

    @overload
    def predict(
        self,
        values: Quantiles,
        round: AnyLabel | None = None,
        *,
        stream: str = DEFAULT_STREAM,
        horizon: AnyLabel | None = None,
    ) -> dict[float, float]: ...

    def predict(
        self,
        values: Any,
        round: AnyLabel | None = None,
        *,
        stream: str = DEFAULT_STREAM,
        horizon: AnyLabel | None = None,
    ) -> float | dict[float, float]:
        """Return the blend of `values` by expert: numbers, or dicts from quantile level to number.

        Name the `round` if its outcome may come after the next prediction. Predicting it again revises it.
        Each `stream`, and each `horizon` of it, has its own weights.
        """
        if type(stream) is not str:
            stream = _convert_stream_name(stream)
        key = None
        label: Label = UNNAMED_LABEL
        if round is not None:
            label = round if type(round) is int else label_from(round)
        elif horizon is not None:
            raise BlendcastError("a prediction with a horizon must name its round")
        else:
            key = self._next_unnamed_keys.get(stream) or self._requests.create_unnamed_key(stream)
        try:
            blend: Any = (
                self._requests.predict_points(stream, label, key, values) if horizon is None else None
            )
            if blend is None:
                blend = self._requests.predict(
                    stream, label, key, _convert_horizon(horizon), values_from(values)
                )
        except RequestRejectedError as error:
            raise BlendcastError(error.message) from None
        if key is not None:
            if stream in self._unnamed_keys:  # no later call could name that round
                self._requests.drop_round(stream, self._unnamed_keys[stream])
            self._unnamed_keys[stream] = key
            self._next_unnamed_keys[stream] = key + 1
        return blend  # type: ignore[no-any-return]

    def learn(self, outcome: float, round: AnyLabel | None = None, *, stream: str = DEFAULT_STREAM) -> None:
        """Learn the `outcome` of `round` in `stream`, or else of the last prediction that named no round."""
        if type(outcome) is not float or not math.isfinite(outcome):
            outcome = number_from(outcome, "the outcome")
        if type(stream) is not str:
            stream = _convert_stream_name(stream)
        try:
            if round is not None:
                self._requests.learn(
                    stream, round if type(round) is int else label_from(round), None, outcome
                )
            elif stream in self._unnamed_keys:
                self._requests.learn(stream, UNNAMED_LABEL, self._unnamed_keys[stream], outcome)
                del self._unnamed_keys[stream]
            else:
                raise BlendcastError(_describe_unmatched_outcome(stream, round))
        except RequestRejectedError as error:
            is_unmatched = error.message == NO_PENDING_ROUND_MESSAGE
            raise BlendcastError(
                _describe_unmatched_outcome(stream, round) if is_unmatched else error.message
            ) from None

    def learn_frame(self, frame: Any, **options: Any) -> Self:
        """Learn from `frame`: forecasts with their outcomes, or only the outcomes of earlier forecasts.

        `options` are the keywords of `replay` for tables. Returns this blender.
        """
        engine = load_engine(self.__getstate__())
        frame_blending.learn_frame(engine, frame, options)
        self._attach_engine(engine)
        return self

    def predict_frame(self, frame: Any, **options: Any) -> Any:
        """Return the forecasts in `frame` with a `blend` column. `options` are as for `learn_frame`."""
        state = self.__getstate__()
        try:
            return frame_blending.predict_frame(self._engine, self.predict, frame, options)
        except BaseException:
            self.__setstate__(state)
            raise

    @property
    def streams(self) -> list[str]:
        """The names of the streams, sorted."""
        return self._engine.list_stream_names()

    def get_intervals(self) -> dict[int, tuple[float, float]]:
        """Return the low and high limits around the latest `predict`, for each percentage in `intervals`.

        It is empty for quantiles, and until the stream has learned an outcome.
        """
        return dict(self._requests.last_intervals)

    def weights(self, stream: str = DEFAULT_STREAM, horizon: AnyLabel | None = None) -> dict[str, float]:
        """Return the weights in force for `stream` at `horizon`. For quantiles, the mean over levels."""
        return self._get_engine_with_series(stream, horizon).compute_weights(
            stream, _convert_horizon(horizon)
        )

    def scorecard(self, stream: str = DEFAULT_STREAM, horizon: AnyLabel | None = None) -> Scorecard:
        """Return the losses and regrets of `stream` at `horizon`, summed over the rounds learned so far."""
        scorecard = self._get_engine_with_series(stream, horizon).get_scorecard(
            stream, _convert_horizon(horizon)
        )
        if scorecard is None:
            raise BlendcastError(f"stream {stream!r} has no blend yet")
        return scorecard

    def save(self, file: File) -> None:
        """Write all state to `file`, atomically, in the format of `blendcast replay --save-state`."""
        with replace_atomically(Path(file)) as opened:
            opened.write(self.__getstate__())

    @classmethod
    def load(cls, file: File) -> Self:
        """Continue from the `file` of `save` or `blendcast replay --save-state`, under its settings."""
        try:
            state = Path(file).read_bytes()
        except OSError as error:
            raise BlendcastError(f"cannot read the state in {file}: {error.strerror}") from None
        blender = cls.__new__(cls)
        blender.__setstate__(state)
        return blender

    def __getstate__(self) -> bytes:
        self._requests.flush()
        return save_engine(self._engine)

    def __setstate__(self, state: bytes) -> None:
        self._attach_engine(load_engine(state))

    def _attach_engine(self, engine: Engine) -> None:
        self._engine = engine
        self._requests = engine.create_request_handler()
        self._unnamed_keys = self._requests.find_unnamed_rounds()  # of the pending one, by stream
        self._next_unnamed_keys: dict[str, int] = {}

    def _get_engine_with_series(self, stream: str, horizon: AnyLabel | None) -> Engine:
        """Return the engine, ready to be read. Raise unless it has `stream` and `horizon`."""
        self._requests.flush()
        if not self._engine.has_stream(stream):
            raise BlendcastError(f"stream {stream!r} has no blend yet")
        if horizon is not None and self._engine.read_series(stream, _convert_horizon(horizon)) is None:
            raise BlendcastError(f"stream {stream!r} has no horizon {horizon!r}")
        return self._engine


def _convert_stream_name(stream: object) -> str:
    if not isinstance(stream, str):
        raise BlendcastError(f"a stream's name must be text, and {stream!r:.60} is not")
    return str(stream)


def _convert_horizon(horizon: AnyLabel | None) -> Label | None:
    return None if horizon is None else label_from(horizon, "horizon")


def _describe_unmatched_outcome(stream: str, round: AnyLabel | None) -> str:
    if round is None:
        return f"no unnamed prediction of stream {stream!r} awaits an outcome; predict first, or name a round"
    return f"no prediction of stream {stream!r} awaits the outcome of round {round!r}; check its spelling"
