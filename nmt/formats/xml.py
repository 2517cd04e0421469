"""XML parsing and serialization. External entities and DTDs are never loaded."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.errors import UserError
from nmt.io.binary import SIGNATURE_SIZE, reject_binary_format
from nmt.io.compression import open_decompressed

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

MAX_TAGS = 1_000_000
XML_LANG, XML_SPACE = (f"{{http://www.w3.org/XML/1998/namespace}}{name}" for name in ("lang", "space"))
_BLOCK_SIZE = 32 * 1024
# By default, lxml also limits entity expansion and the size of a text node.
_SAFE_PARSER_OPTIONS: dict[str, Any] = {"resolve_entities": "internal", "load_dtd": False, "no_network": True}


def parse_xml(data: bytes, name: str) -> Element:
    """Return the root element of `data`, or raise a `UserError` that refers to it as `name`."""
    from lxml import etree

    reject_binary_format(data, name)
    with _wrap_syntax_errors(name):
        return etree.parse(io.BytesIO(data), etree.XMLParser(strip_cdata=False, **_SAFE_PARSER_OPTIONS)).getroot()


def serialize_xml(root: Element, line_ending: bytes = b"\n") -> bytes:
    """Serialize the document of `root` in its original encoding. `line_ending` does not apply to UTF-16 or UTF-32."""
    stream, tree = io.BytesIO(), root.getroottree()
    tree.write(stream, encoding=tree.docinfo.encoding, xml_declaration=True, standalone=tree.docinfo.standalone or None)
    data = stream.getvalue()
    is_ascii_compatible = data.endswith(b">") and b"\0" not in data
    return (data + b"\n").replace(b"\n", line_ending) if is_ascii_compatible else data


def get_root_name(path: Path) -> str:
    """Return the local name of the root element of the XML file `path`."""
    from lxml import etree

    with _open_xml(path) as stream:
        return get_local_name(next(etree.iterparse(stream, ["start"], **_SAFE_PARSER_OPTIONS))[1])


def stream_elements(path: Path, *names: str) -> Iterator[Element]:
    """Yield each complete element of `path` with a local name in `names`. It is cleared when iteration continues."""
    from lxml import etree

    parser = etree.XMLPullParser(tag=[f"{{*}}{name}" for name in names], **_SAFE_PARSER_OPTIONS)
    buffered_tag_count = 0  # tags parsed since the last yielded element, which are still in memory
    with _open_xml(path) as stream:
        while block := stream.read(_BLOCK_SIZE):
            buffered_tag_count += block.count(b"<")
            if buffered_tag_count > MAX_TAGS:
                raise UserError(f"{path} has over {MAX_TAGS:,} tags in or between two units. Re-export the file.")
            parser.feed(block)
            for _, element in parser.read_events():
                yield element
                buffered_tag_count = 0
                _discard_element(element)
        parser.close()


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace, or "" for a comment or processing instruction."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def find_child(parent: Element, name: str) -> Element | None:
    """Return the first child of `parent` with the local name `name`, or None."""
    return next(parent.iterchildren(f"{{*}}{name}"), None)


def get_element_text(element: Element | None) -> str:
    """Return the concatenated text of `element` and its descendants, or "" for None."""
    return "" if element is None else "".join(element.itertext())


@contextmanager
def _open_xml(path: Path) -> Iterator[Any]:
    """Yield the decompressed stream of `path`, and convert XML syntax errors in the block to `UserError`."""
    with _wrap_syntax_errors(str(path)), open_decompressed(path) as stream:
        reject_binary_format(stream.peek(SIGNATURE_SIZE), str(path))  # type: ignore[attr-defined]
        yield stream


@contextmanager
def _wrap_syntax_errors(name: str) -> Iterator[None]:
    from lxml import etree

    try:
        yield
    except etree.XMLSyntaxError as error:
        message = " ".join(error.msg.split()).partition(", try XML_PARSE_HUGE")[0]
        raise UserError(
            f"{name}, line {max(error.lineno or 1, 1)}: cannot read this XML ({message:.200}). "
            "Fix the syntax error, or re-export the file."
        ) from None


def _discard_element(element: Element) -> None:
    """Free memory by clearing `element` and deleting the preceding siblings of it and of its ancestors."""
    element.clear(keep_tail=True)
    for node in (element, *element.iterancestors())[:-1]:
        while node.getprevious() is not None:
            del node.getparent()[0]
