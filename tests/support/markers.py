"""Harmless objects that reveal whether loading ran code, and a helper that inserts them into archives."""

import base64
import json
import os
import pickle
import zipfile


class Marker:
    """Unpickling an instance creates the directory ``path``."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path), 0o777, True)


def edit_archive(path, attributes=(), files=()):
    """Replace model ``attributes``, which are pickled, and the content of ``files`` in the archive ``path``."""
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    data = json.loads(contents["data"])
    for key, value in dict(attributes).items():
        data[key] = {":serialized:": base64.b64encode(pickle.dumps(value)).decode()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (contents | {"data": json.dumps(data)} | dict(files)).items():
            archive.writestr(name, content)
