"""Regenerate spur_pb2.py and spur_pb2.pyi from spur.proto: `make stubs`."""

import re
import sys
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent / "providers"
PROTO = Path("pulumi_spur_provider/spur/spur.proto")


def regenerate(into: Path) -> Path:
    if protoc.main(["protoc", f"-I{ROOT}", f"--python_out={into}", f"--pyi_out={into}", str(ROOT / PROTO)]):
        sys.exit("protoc failed")
    # protoc makes its output refuse any protobuf older than itself. Pulumi allows 3.20.3, which runs the rest as it is.
    module = into / PROTO.with_name("spur_pb2.py")
    version_gate = (
        r"^(# Protobuf Python Version.*|from .* import runtime_version.*|_runtime_version\.Validate[^)]*\))\n"
    )
    module.write_text(re.sub(version_gate, "", module.read_text(), flags=re.MULTILINE))
    return module


if __name__ == "__main__":
    regenerate(ROOT)
