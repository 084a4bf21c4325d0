"""Renders the results of the commands as terminal output, with Rich, and as plots, with Matplotlib."""
