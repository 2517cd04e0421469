"""Markdown, CSV, JSON, HTML and PDF reports of a `ComparisonSummary`."""
