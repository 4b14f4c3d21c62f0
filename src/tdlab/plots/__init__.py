"""Pictures of each job's results. Each module's `draw` returns a Matplotlib figure, and needs no display."""
