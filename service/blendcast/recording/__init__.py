"""The file format of `blendcast record`: its frames, reader and writer. docs/recording.md specifies it."""
