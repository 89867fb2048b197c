"""Editing GDAL's XML: the GDAL_METADATA tag, and the .aux.xml sidecar."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from svdcodec.image_io.georeferencing import AffineTransform
from svdcodec.image_io.interface import UnsupportedImageError

_BAND_ITEM = re.compile(rb'(<Item\b[^>]*\bsample=")(\d+)("[^>]*(?:/>|>[^<]*</Item>))')
_STATISTICS_ITEM = re.compile(rb'\s*<Item name="STATISTICS_[^>]*(?:/>|>[^<]*</Item>)')
_GEOREFERENCING_ELEMENTS = ("SRS", "GeoTransform", "GCPList")
_SAMPLE_DOMAIN = "svdcodec"
_SAMPLE_MEANING = re.compile(
    rb'role="(?:scale|offset)"|"NODATA_VALUES"|<(?:Scale|Offset|NoDataValue|ColorTable|CategoryNames)\b'
)


def defines_sample_meaning(document: bytes) -> bool:
    """Return whether the samples would be misread without the document, which most often only describes them."""
    return bool(_SAMPLE_MEANING.search(document))


def remove_statistics_items(gdal_metadata: bytes) -> bytes:
    return _STATISTICS_ITEM.sub(b"", gdal_metadata)


def remove_exif_items(document: bytes, name_pattern: bytes) -> bytes:
    """Remove from either document the Exif fields that `gdal_translate` copies, by their names after "EXIF_"."""
    return re.sub(
        rb'\s*<(?:Item name|MDI key)="EXIF_(?:%s)"[^>]*(?:/>|>[^<]*</(?:Item|MDI)>)' % name_pattern, b"", document
    )


def select_band_items(gdal_metadata: bytes, bands: Sequence[int]) -> bytes:
    def renumber_item(item: re.Match[bytes]) -> bytes:
        indices = [index for index, band in enumerate(bands) if band == int(item[2])]
        return b"".join(b"%s%d%s" % (item[1], index, item[3]) for index in indices)

    return _BAND_ITEM.sub(renumber_item, gdal_metadata)


def parse_aux_xml(data: bytes) -> Element:
    try:
        root = ElementTree.fromstring(data.decode(errors="replace"))
    except ElementTree.ParseError as error:
        raise OSError(f"the .aux.xml sidecar is corrupt: {error}") from None
    if root.tag != "PAMDataset":
        raise UnsupportedImageError(f"the .aux.xml sidecar has the root element {root.tag!r}, not 'PAMDataset'")
    return root


def serialize_aux_xml(root: Element) -> bytes:
    """Return b"" if nothing but empty containers is left."""
    _remove_elements(root, lambda element: element.tag == "Metadata" and len(element) == 0)
    _remove_elements(root, lambda element: element.tag == "PAMRasterBand" and len(element) == 0)
    return ElementTree.tostring(root, encoding="unicode").encode() if len(root) else b""


def has_georeferencing(root: Element) -> bool:
    """ArcGIS keeps its CRS and control points in a GeodataXform."""
    return any(map(_is_georeferencing, root))


def add_georeferencing(aux_xml: bytes | None, transform: AffineTransform, crs: str | None) -> bytes:
    """Return the sidecar, or a new one, with a transform and the WKT of a CRS."""
    root = parse_aux_xml(aux_xml) if aux_xml else Element("PAMDataset")
    if crs and root.find("SRS") is None:
        ElementTree.SubElement(root, "SRS").text = crs
    x_terms = transform.x_origin, transform.x_per_column, transform.x_per_row
    y_terms = transform.y_origin, transform.y_per_column, transform.y_per_row
    ElementTree.SubElement(root, "GeoTransform").text = ", ".join(map(repr, (*x_terms, *y_terms)))
    return serialize_aux_xml(root)


def remove_georeferencing(root: Element) -> None:
    """Remove what GeoTIFF's keys hold instead, and what describes the source's compression."""
    _remove_elements(root, lambda element: _is_georeferencing(element) and "coordinateEpoch" not in element.attrib)
    _remove_elements(root, lambda element: element.get("domain") in ("IMAGE_STRUCTURE", "OVERVIEWS"))
    _remove_elements(root, lambda element: element.get("key") == "AREA_OR_POINT")


def get_common_nodata(root: Element, band_count: int) -> bytes | None:
    """Return the text of the nodata value if all bands have the same."""
    texts = [element.text or "" for element in root.findall("PAMRasterBand/NoDataValue")]
    return texts[0].encode() if len(texts) == band_count and len(set(texts)) == 1 else None


def remove_nodata(root: Element) -> None:
    _remove_elements(root, lambda element: element.tag == "NoDataValue")


def serialize_sample_items(items: Mapping[str, str]) -> bytes:
    """Return a sidecar with these items in svdcodec's own metadata domain."""
    root = Element("PAMDataset")
    domain = ElementTree.SubElement(root, "Metadata", domain=_SAMPLE_DOMAIN)
    for key, text in items.items():
        ElementTree.SubElement(domain, "MDI", key=key).text = text
    return serialize_aux_xml(root)


def extract_sample_items(root: Element) -> dict[str, str]:
    """Remove and return what `serialize_sample_items` wrote."""
    items = {item.get("key", ""): item.text or "" for item in root.findall(f"Metadata[@domain='{_SAMPLE_DOMAIN}']/MDI")}
    _remove_elements(root, lambda element: element.get("domain") == _SAMPLE_DOMAIN)
    return items


def remove_statistics(root: Element) -> None:
    _remove_elements(
        root, lambda element: element.tag == "Histograms" or element.get("key", "").startswith("STATISTICS_")
    )


def select_bands(root: Element, bands: Sequence[int]) -> None:
    elements = {element.get("band"): element for element in root.findall("PAMRasterBand")}
    _remove_elements(root, lambda element: element.tag == "PAMRasterBand")
    for index, band in enumerate(bands):
        if str(band + 1) in elements:
            root.append(deepcopy(elements[str(band + 1)]))
            root[-1].set("band", str(index + 1))


def _is_georeferencing(element: Element) -> bool:
    is_rpc = element.get("domain") == "RPC"
    return element.tag in _GEOREFERENCING_ELEMENTS or is_rpc or element.find("GeodataXform") is not None


def _remove_elements(root: Element, should_remove: Callable[[Element], bool]) -> None:
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if not should_remove(child)]
