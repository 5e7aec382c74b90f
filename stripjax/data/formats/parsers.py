"""XML and JSON, with limits and with errors that name the file."""

import re
from pathlib import Path
from typing import Any

import msgspec
from lxml import etree

from stripjax.data.listing import head, read_limited, read_text
from stripjax.errors import InputError


def xml_root_name(path: Path) -> str:
    """Without parsing, so that a damaged file is still recognised, and then reported."""
    first = re.search(rb"<([A-Za-z_][\w.-]*)", re.sub(rb"(?s)<!--.*?-->", b"", head(path)))
    return first[1].decode() if first else ""


def read_xml(path: Path, megabytes: int) -> Any:
    """The root element. Entities are refused, and nothing outside the file is read."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        root = etree.fromstring(read_limited(path, megabytes), parser)
    except etree.LxmlError as error:
        raise InputError(f"{path}: cannot read the XML: {error}") from error
    if next(root.iter(etree.Entity), None) is not None or (
        (dtd := root.getroottree().docinfo.internalDTD) is not None and dtd.entities()
    ):
        raise InputError(f"{path}: cannot read the XML: it has entities, which are not expanded")
    return root


def read_typed_json[Value](path: Path, megabytes: int, kind: type[Value]) -> Value:
    try:
        return msgspec.json.decode(read_text(path, megabytes), type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: cannot read the JSON: {error}") from error
