"""The compiled state machine: the only statement of the rules for rounds.

`dispatch.run_machine` is the loop over events, and `transitions` holds every change of a round's phase.

Compiled code never allocates memory. A handler that cannot proceed returns a `Status` before it has made any
change that must not be repeated. Python then does the rare work, such as growing a table, and calls again.
With `NUMBA_DISABLE_JIT=1` the same code runs interpreted, and numpy checks every index.
"""
