"""A stream's state as bounded binary records. docs/state.md describes the format.

A small stream is one record, its *head*. A large one is split into *parts* beside the head, and only the
parts that changed are written again. A part is stored as one or more *pieces*.
"""
