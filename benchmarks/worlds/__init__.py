"""Simulated worlds whose policies have known values. A suite is a module with a dict `WORLDS`. None uses tdlab."""
