"""Reading of FreeSurfer's .annot files.

nibabel's reader ignores the vertex index of each record and the index of each colour table entry,
and maps an unlisted colour to a neighbouring region.
"""

import struct
from io import BytesIO
from pathlib import Path

import numpy as np

from neurodr.arrays import Array
from neurodr.errors import InputError
from neurodr.io.surfaces.layout import check_vertex_count


def read_annotation(path: Path) -> tuple[Array, dict[int, str]]:
    """Read each vertex's label, and the names by label, from the annotation at `path`.

    Labels count from 1 in the order of the colour table. A vertex is 0 if it has no colour, and -1
    if the table does not list its colour. Regions that share a colour are one region.
    """
    stream = BytesIO(path.read_bytes())
    (vertex_count,) = _read_integers(stream, 1)
    check_vertex_count(vertex_count)
    vertices, colours = np.frombuffer(_read_bytes(stream, 8 * vertex_count), ">i4").reshape(-1, 2).T
    if vertices.min() < 0 or vertices.max() >= vertex_count:
        raise ValueError(f"its vertex indices are outside 0 to {vertex_count - 1:,}")
    if stream.read(4) != b"\0\0\0\1":
        raise InputError("has no colour table, so its regions have no names. Give one that has.")
    names_by_colour: dict[int, list[str]] = {}
    for _, colour, name in sorted(_read_colour_table(stream)):
        if colour:
            names_by_colour.setdefault(colour, []).append(name)
    labels_by_colour = {0: 0} | {colour: label for label, colour in enumerate(names_by_colour, 1)}
    distinct_colours, indices = np.unique(colours, return_inverse=True)
    distinct_labels = [labels_by_colour.get(colour, -1) for colour in distinct_colours.tolist()]
    labels = np.zeros(vertex_count, int)
    labels[vertices] = np.array(distinct_labels)[indices]
    names = (" / ".join(dict.fromkeys(group)) for group in names_by_colour.values())
    return labels, dict(enumerate(names, 1))


def _read_colour_table(stream: BytesIO) -> list[tuple[int, int, str]]:
    """Read the index, packed colour and name of each entry, in either version of the table."""
    (entry_count,) = _read_integers(stream, 1)
    has_indices = entry_count < 0  # The first field is then minus the version.
    if has_indices:
        if entry_count != -2:
            raise ValueError(f"its colour table has version {-entry_count}, not 2")
        _read_integers(stream, 1)  # the highest index
    _read_text(stream)  # the table's original file name
    if has_indices:
        (entry_count,) = _read_integers(stream, 1)
    entries = []
    for position in range(entry_count):
        index = _read_integers(stream, 1)[0] if has_indices else position
        name = _read_text(stream)
        red, green, blue, _ = _read_integers(stream, 4)
        entries.append((index, red + (green << 8) + (blue << 16), name))
    return entries


def _read_bytes(stream: BytesIO, count: int) -> bytes:
    if len(content := stream.read(count)) != count:
        raise EOFError
    return content


def _read_integers(stream: BytesIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f">{count}i", _read_bytes(stream, 4 * count))


def _read_text(stream: BytesIO) -> str:
    content = _read_bytes(stream, *_read_integers(stream, 1))
    return content.partition(b"\0")[0].decode(errors="replace").strip()
