"""Delta logs written by hand, for what deltalake cannot write."""

import base64
import json
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

_TO_Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


def z85(data):
    return base64.b85encode(data, pad=True).translate(_TO_Z85).decode()


def field(name, kind, physical=None, id=None):
    mapping = {"delta.columnMapping.physicalName": physical, "delta.columnMapping.id": id} if physical else {}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping}


def struct_of(*fields):
    return {"type": "struct", "fields": list(fields)}


def protocol(*features):
    return {
        "protocol": {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        }
    }


def metadata(*fields, partitions=(), mode=None):
    return {
        "metaData": {
            "id": str(uuid.UUID(int=1)),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(struct_of(*fields)),
            "partitionColumns": partitions,
            "configuration": {"delta.columnMapping.mode": mode} if mode else {},
        }
    }


def remove(action):
    return {"remove": {key: action["add"].get(key) for key in ("path", "dataChange", "deletionVector")}}


class Log:
    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "_delta_log").mkdir(parents=True, exist_ok=True)
        self.version = -1

    def commit(self, *actions):
        self.version += 1
        draft = self.folder / "_delta_log/draft"
        draft.write_text("".join(json.dumps(action) + "\n" for action in actions))
        draft.rename(draft.with_name(f"{self.version:020}.json"))

    def add(self, name, data=None, stats=None, **rest):
        """With no data, of a file that is already there."""
        path = self.folder / name
        if data is not None:
            pq.write_table(data if isinstance(data, pa.Table) else pa.table(data), path)
        add = {
            "path": name,
            "size": path.stat().st_size,
            "modificationTime": 1,
            "dataChange": True,
            "partitionValues": {},
        }
        return {"add": add | ({"stats": json.dumps(stats)} if stats else {}) | rest}

    def without(self, action, positions, storage="u"):
        """The same file with a deletion vector."""
        data = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
        vector = {"storageType": storage, "sizeInBytes": len(data), "cardinality": len(positions)}
        if storage == "i":
            vector["pathOrInlineDv"] = z85(data)
        else:
            name = uuid.uuid4()
            path = self.folder / f"_v/deletion_vector_{name}.bin"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(b"\1" + len(data).to_bytes(4) + data + zlib.crc32(data).to_bytes(4))
            vector |= {"offset": 1, "pathOrInlineDv": f"_v{z85(name.bytes)}" if storage == "u" else path.as_uri()}
        return {"add": action["add"] | {"deletionVector": vector}}
