"""Zeiss LSM and Micro-Manager files, laid out byte by byte with the quirks that their writers have."""

import json
import struct

import imagecodecs
import numpy as np
import tifffile

BYTE, ASCII, SHORT, LONG, RATIONAL = 1, 2, 3, 4, 5
VOXEL_SIZES = {"VoxelSizeX": 2e-7, "VoxelSizeY": 2e-7, "VoxelSizeZ": 1.5e-6}
SUMMARY = {"MicroManagerVersion": "2.0.3", "Prefix": "Zoë", "SlicesFirst": False, "TimeFirst": False}
DISPLAY_SETTINGS = [{"Name": "DAPI", "Min": 0, "Max": 4095}]
COMMENTS = {"Summary": "second dish"}


class TiffBuilder:
    def __init__(self, header_block=b""):
        self.data = bytearray(b"II*\0" + bytes(4) + header_block)
        self.link_offset = 4

    def append(self, block):
        self.data += bytes(len(self.data) % 2) + block
        return len(self.data) - len(block)

    def create_entry(self, tag, field_type, values):
        """Return (tag, type, count, value or offset)."""
        is_raw = isinstance(values, bytes)
        block = values if is_raw else np.array(values, "<u2" if field_type == SHORT else "<u4").tobytes()
        count = len(values) // (2 if field_type == RATIONAL else 1)
        return tag, field_type, count, int.from_bytes(block, "little") if len(block) <= 4 else self.append(block)

    def append_ifd(self, entries):
        table = b"".join(struct.pack("<HHII", *entry) for entry in sorted(entries, key=lambda entry: entry[0]))
        offset = self.append(struct.pack("<H", len(entries)) + table + bytes(4))
        struct.pack_into("<I", self.data, self.link_offset, offset)
        self.link_offset = len(self.data) - 4
        return offset


def _append_lsm_page(builder, channels, is_thumbnail, is_compressed, bit_depth_count, extra_entries=()):
    channel_count, height, width = channels.shape
    strips = [
        imagecodecs.lzw_encode(imagecodecs.delta_encode(channel, axis=-1)) if is_compressed else channel.tobytes()
        for channel in channels
    ]
    strip_offsets = builder.append(b"".join(strips)) + np.cumsum([0, *map(len, strips[:-1])])
    fields = [
        (254, LONG, [is_thumbnail]),
        (256, LONG, [width]),
        (257, LONG, [height]),
        (259, SHORT, [5 if is_compressed else 1]),
        (262, SHORT, [1 if channel_count == 1 else 2]),  # RGB, for any other number of channels
        (273, LONG, strip_offsets),
        (277, SHORT, [channel_count]),
        (279, LONG, [channels[0].nbytes] * channel_count),  # the sizes before compression
        (284, SHORT, [2]),
        *[(317, SHORT, [2])] * is_compressed,
    ]
    bit_depths = builder.create_entry(
        258, SHORT, [8 * channels.itemsize] * (1 if channel_count == 1 else 3 + channel_count)
    )
    # Two values would fit in the entry, and old writers point to them all the same.
    bit_depths = (*bit_depths[:2], bit_depth_count, bit_depths[3])
    builder.append_ifd([bit_depths, *(builder.create_entry(*field) for field in fields), *extra_entries])


def make_lsm(samples, is_compressed=False, bit_depth_count=None, **record_values):
    """`samples` has the axes TZCYX. Each plane is followed by a thumbnail, and the channel names come last."""
    time_count, slice_count, channel_count, height, width = samples.shape
    record = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    values = {
        "MagicNumber": 0x0400494C,
        "StructureSize": record.nbytes,
        "DimensionX": width,
        "DimensionY": height,
        "DimensionZ": slice_count,
        "DimensionChannels": channel_count,
        "DimensionTime": time_count,
        "ScanType": 6 if time_count > 1 else 0,
    }
    builder = TiffBuilder(bytes(record.nbytes))
    thumbnail = np.full((3, 4, 4), 9, "u1")
    for index, channels in enumerate(samples.reshape(-1, channel_count, height, width)):
        entries = [] if index else [(34412, BYTE, record.nbytes, 8)]
        _append_lsm_page(builder, channels, False, is_compressed, bit_depth_count or channel_count, entries)
        _append_lsm_page(builder, thumbnail, True, False, 3)
    names = b"".join(struct.pack("<I", 4) + b"Ch%d\0" % index for index in range(channel_count))
    names_offset = 40 + 4 * channel_count
    header = struct.pack("<6I16x", names_offset + len(names), channel_count, channel_count, 40, names_offset, 0)
    values["OffsetChannelColors"] = builder.append(header + b"\xff\0\0\0" * channel_count + names)
    for name, value in (values | VOXEL_SIZES | record_values).items():
        record[name] = value
    builder.data[8 : 8 + record.nbytes] = record.tobytes()
    return bytes(builder.data)


def _create_ome_xml(shape, positions, file_name):
    time_count, slice_count, channel_count, height, width = shape
    planes = "".join(
        f'<TiffData FirstT="{t}" FirstZ="{z}" FirstC="{c}" IFD="{index}" PlaneCount="1">'
        f'<UUID FileName="{file_name}">urn:uuid:1</UUID></TiffData>'
        for index, (t, z, c) in enumerate(positions)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        'UUID="urn:uuid:1"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" '
        f'SizeX="{width}" SizeY="{height}" SizeC="{channel_count}" SizeZ="{slice_count}" SizeT="{time_count}" '
        f'PhysicalSizeX="0.2">{planes}</Pixels></Image></OME>\0'
    ).encode()


def make_micro_manager_stack(samples, positions, file_name, has_ome_xml=True):
    """`samples` is uint16 with the axes TZCYX, and `positions` has the (t, z, c) of each page, as it was acquired."""
    time_count, slice_count, channel_count, height, width = samples.shape
    counts = {"Frames": time_count, "Slices": slice_count, "Channels": channel_count, "Positions": 1}
    summary = json.dumps(SUMMARY | counts).encode()
    builder = TiffBuilder(bytes(32) + summary)
    ome_xml = _create_ome_xml(samples.shape, positions, file_name) if has_ome_xml else b" \0"
    imagej = f"ImageJ=1.53\nchannels={channel_count}\nslices={slice_count}\nframes={time_count}\nhyperstack=true\n\0"
    descriptions = [builder.create_entry(270, ASCII, text) for text in (ome_xml, imagej.encode())]
    index_map = []
    for t, z, c in positions:
        plane = samples[t, z, c].tobytes()
        plane_metadata = json.dumps({"Frame": t, "Slice": z, "ChannelIndex": c}).encode() + b"\0"
        # tifffile counts on a later page's samples lying right after its 13 entries.
        entries = [] if index_map else descriptions
        start = len(builder.data) + len(builder.data) % 2 + 6 + 12 * (13 + len(entries))
        end = start + len(plane)
        shorts = {258: 16, 259: 1, 262: 1, 277: 1, 278: height, 296: 3}
        longs = {256: width, 257: height, 273: start, 279: len(plane)}
        offset = builder.append_ifd(
            [
                *entries,
                *((tag, SHORT, 1, value) for tag, value in shorts.items()),
                *((tag, LONG, 1, value) for tag, value in longs.items()),
                (282, RATIONAL, 1, end),
                (283, RATIONAL, 1, end + 8),
                (51123, ASCII, len(plane_metadata), end + 16),
            ]
        )
        builder.append(plane + struct.pack("<4I", 50_000, 1, 50_000, 1) + plane_metadata)
        index_map.append(struct.pack("<5I", c, z, t, 0, offset))
    index_offset = builder.append(struct.pack("<II", 3453623, len(index_map)) + b"".join(index_map))
    display_offset, comments_offset = (
        builder.append(struct.pack("<II", marker, len(text)) + text)
        for marker, text in (
            (347834724, json.dumps(DISPLAY_SETTINGS).encode()),
            (84720485, json.dumps(COMMENTS).encode()),
        )
    )
    header = (54773648, index_offset, 483765892, display_offset, 99384722, comments_offset, 2355492, len(summary))
    struct.pack_into("<8I", builder.data, 8, *header)
    return bytes(builder.data)
