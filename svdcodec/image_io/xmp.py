"""Editing XMP packets as text, so that all other bytes stay as they are."""

import re

_ORIENTATION = re.compile(rb"""tiff:Orientation(?:=["']|>)(\d)""")
# Position, embedded images, and references to a gain map, a video or an extension packet
_SOURCE_DETAILS = (
    rb"[\w-]{1,32}:(?:GPS|Gps)\w{0,64}|drone-dji:\w{1,64}|(?:xmp|xap):Thumbnails|xmpNote:HasExtendedXMP"
    rb"|(?:GImage|GDepth|GCamera|Camera|GContainer|Container|hdrgm|HDRGainMap|mwg-rs):\w{1,64}"
)


def get_orientation(packet: bytes) -> int:
    match = _ORIENTATION.search(packet)
    return int(match[1]) if match else 1


def remove_orientation(packet: bytes) -> bytes:
    return _remove_properties(packet, rb"tiff:Orientation")


def remove_source_details(packet: bytes) -> bytes:
    """Remove what would reveal more than a part of the image shows, or refers to data that a part does not have."""
    return _remove_properties(packet, _SOURCE_DETAILS)


def _remove_properties(packet: bytes, name_pattern: bytes) -> bytes:
    """Remove properties in both of their forms, element and attribute."""
    element = rb"<(%s)(?=[\s/>])[^<>]*?(?:/>|>.*?(?:</\1\s*>|\Z))" % name_pattern
    attribute = rb"""\s(?:%s)\s*=\s*(?:"[^"]*"|'[^']*')""" % name_pattern
    return re.sub(attribute, b"", re.sub(element, b"", packet, flags=re.DOTALL))
