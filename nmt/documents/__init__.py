"""Translatable document formats, one module per format."""

from nmt.documents.base import Document, DocumentFormat
from nmt.documents.registry import DOCUMENT_FORMATS, find_document_format, get_document_format, read_document_bytes

__all__ = [
    "DOCUMENT_FORMATS",
    "Document",
    "DocumentFormat",
    "find_document_format",
    "get_document_format",
    "read_document_bytes",
]
