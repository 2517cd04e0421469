"""Word alignment: alignment links from attention and a lexicon, and their evaluation against gold links."""

from nmt.alignment.links import AlignmentLink, AlignmentMetrics, GoldAlignment, format_links, read_links, score_links

__all__ = ["AlignmentLink", "AlignmentMetrics", "GoldAlignment", "format_links", "read_links", "score_links"]
