"""What the library adds to a model: presets, arrays as users hold them, and saved folders."""
