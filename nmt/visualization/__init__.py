"""Plots, tables and HTML reports. matplotlib is imported on first use."""
