"""Compiled loops. Each engine runs any rule over one memory layout."""

TAKEN, DECLINED, DIVERGED = 1, 0, -1
"""What a compiled single step gives. One that is declined, because its arguments look wrong, has changed nothing."""
