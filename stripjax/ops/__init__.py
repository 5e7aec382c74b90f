"""Pure functions on channels-last arrays. Nothing here owns a parameter."""
