"""Tables of forecasts and outcomes, read into one normalized `Table`.

The interface for other packages:

- `options`: `TableOptions`, `TableError`, and `use_keyword_syntax` for errors that name Python keywords.
  This is the only module that does not import polars.
- `reading.read_table`: a file, a hub or a data frame as a `table.Table`.
- `events.iterate_event_columns`: a `Table` as ordered events, in columns.
- `state.LoadedState`: what `read_table` must know about weights that were learned earlier.
- `frames.select_key_columns`: the keys of forecasts, in the type and dtypes of the input frame.
- `hub_output.build_submissions`: blends as hubverse model output.
"""
