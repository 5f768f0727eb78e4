"""Container images for a network that has no registry: each is busybox with a command."""

import hashlib
import io
import json
import tarfile

_TOOLS = ("sh", "sleep", "httpd", "mkdir", "touch", "cat", "chown", "chmod")
_OCI = "application/vnd.oci.image"


def oci_archive(busybox, commands):
    """`commands` has the shell command of each image, by name."""
    blobs = {}

    def blob(kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = data
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    layer = blob("layer.v1.tar", _tar({"bin/busybox": busybox.read_bytes()}, _TOOLS))
    manifests = []
    for name, command in commands.items():
        config = {
            "architecture": "amd64",
            "os": "linux",
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            "config": {"Entrypoint": ["/bin/sh", "-c", command, "sh"], "Env": ["PATH=/bin"], "User": "65534"},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": blob("config.v1+json", config),
            "layers": [layer],
        }
        manifests.append(blob("manifest.v1+json", manifest) | {"annotations": {"io.containerd.image.name": name}})
    index = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
    return _tar({"oci-layout": b'{"imageLayoutVersion":"1.0.0"}', "index.json": index} | blobs)


def _tar(files, links=()):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
        for name in links:
            entry = tarfile.TarInfo(f"bin/{name}")
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(entry)
    return out.getvalue()
