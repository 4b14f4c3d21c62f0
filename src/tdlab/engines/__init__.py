"""Compiled loops. Each engine runs any rule over one memory layout."""
