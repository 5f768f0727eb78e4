"""Registrations that a stopping engine cuts off. The real one picks their status by a race, so a server stands in."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from pulumi.runtime.proto import resource_pb2, resource_pb2_grpc

PROGRAM = """
import asyncio, sys, pulumi, pulumi_spur as spur
pulumi.runtime.configure(pulumi.runtime.Settings("project", "stack", monitor=sys.argv[1], dry_run=True))
try:
    asyncio.run(pulumi.runtime.run_in_stack(lambda: spur.ScopedK0sCluster("platform", nodes="svc[1-2]")))
except Exception as error:
    print(type(error).__name__)
"""


@pytest.mark.parametrize(
    ("status", "raised"), [("CANCELLED", "RunError"), ("UNAVAILABLE", "RunError"), ("INTERNAL", "Exception")]
)
def test_only_a_shutdown_is_raised_as_the_error_that_has_no_traceback(status, raised):
    class Monitor(resource_pb2_grpc.ResourceMonitorServicer):
        def SupportsFeature(self, request, context):
            return resource_pb2.SupportsFeatureResponse(hasSupport=True)

        def RegisterResource(self, request, context):
            if request.custom:
                context.abort(grpc.StatusCode[status], "cut off")
            return resource_pb2.RegisterResourceResponse(urn=f"urn:pulumi:s::p::{request.type}::{request.name}")

        def RegisterResourceOutputs(self, request, context):
            return resource_pb2.RegisterResourceResponse()

    server = grpc.server(ThreadPoolExecutor(4))
    resource_pb2_grpc.add_ResourceMonitorServicer_to_server(Monitor(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        done = subprocess.run([sys.executable, "-c", PROGRAM, address], capture_output=True, text=True, timeout=60)
    finally:
        server.stop(0)
    assert done.stdout.splitlines()[-1:] == [raised], done.stderr


ENDING = """
import unittest.mock
from pulumi_spur import _shutdown

def cut_off():
    try:
        yield
    finally:
        raise RuntimeError("no running event loop")

_shutdown.report_without_traceback(unittest.mock.Mock())
next(pending := cut_off()) if {error} is KeyboardInterrupt else None
try:
    raise {error}
finally:
    print("cleaned up")
"""


@pytest.mark.parametrize(
    ("script", "error", "is_shown"),
    [
        ("pulumi-language-python-exec", "KeyboardInterrupt", False),
        ("pulumi-language-python-exec", "ValueError", True),
        ("automation.py", "KeyboardInterrupt", True),
    ],
)
def test_only_the_engines_interrupt_ends_a_program_without_a_traceback(tmp_path, script, error, is_shown):
    (tmp_path / script).write_text(ENDING.format(error=error))
    result = subprocess.run([sys.executable, tmp_path / script], capture_output=True, text=True, check=False)
    assert result.returncode
    assert (result.stdout, "Traceback" in result.stderr) == ("cleaned up\n", is_shown)


INTERRUPTED = """
import atexit, unittest.mock, pulumi
from pulumi_spur import _shutdown

_shutdown.report_without_traceback(unittest.mock.Mock())
try:
    {step}
finally:
    raise KeyboardInterrupt
"""


@pytest.mark.parametrize(
    ("step", "last_line"),
    [
        ("raise pulumi.RunError('the engine has stopped')", []),
        ("raise ValueError('our own')", ["interrupted while handling ValueError('our own')"]),
        ("atexit.register(lambda: 1 / 0)", ["ZeroDivisionError: division by zero"]),
    ],
)
def test_the_interrupt_hides_no_error_of_the_programs_own(tmp_path, step, last_line):
    (script := tmp_path / "pulumi-language-python-exec").write_text(INTERRUPTED.format(step=step))
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert result.stderr.splitlines()[-1:] == last_line
