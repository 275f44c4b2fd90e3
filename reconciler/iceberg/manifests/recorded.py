"""The column statistics that manifests record for some files, decoded when they are asked for."""

from collections.abc import Iterable, Set
from functools import lru_cache

from pyiceberg.avro.decoder import new_decoder

from reconciler.iceberg.manifests import avro
from reconciler.iceberg.manifests.entries import Manifest, Row

_BLOCKS_HELD = 128
"""A partition's files can be spread over many blocks, which the next partition's files then share."""


class RecordedStatistics:
    def __init__(self, manifests: Iterable[Manifest], paths: Set[str]) -> None:
        self._places = {
            entry.file.path: (manifest, block.compressed, entry.start, entry.end)
            for manifest in manifests
            if not paths.isdisjoint(manifest.paths)
            for block in manifest.blocks
            for entry in block.entries
            if entry.file.path in paths
        }
        self._decompress = lru_cache(_BLOCKS_HELD)(avro.decompress)

    def of(self, path: str) -> Row:
        """The file's `data_file` record. It is empty if another writer has removed the file meanwhile."""
        if path not in self._places:
            return {}
        manifest, block, start, end = self._places[path]
        row: Row = _reader(manifest.layout)(new_decoder(self._decompress(manifest.codec, block)[start:end]))
        return row


@lru_cache(maxsize=64)
def _reader(layout: str) -> avro.Reader:
    return avro.record_reader(avro.parse_schema(layout.encode()))
