"""A stand-in for the engine's resource monitor, under which a program runs as the Automation API runs one."""

import asyncio
import contextvars
import time

import pulumi
from pulumi.runtime.mocks import MockEngine, MockMonitor
from pulumi.runtime.proto import resource_pb2

import pulumi_spur as spur
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model import program


class Monitor:
    """It plans as `testing.Mocks` does, but the SDK takes it for a real one. Registrations named in `failing` fail."""

    def __init__(self, failing=(), invoke_seconds=0):
        self.requests = {}
        self._mock = MockMonitor(spur.testing.Mocks())
        self._failing, self._invoke_seconds = failing, invoke_seconds

    def __getattr__(self, name):
        return getattr(self._mock, name)

    def RegisterResource(self, request):
        self.requests[request.name] = request
        response = self._mock.RegisterResource(request)
        if request.name in self._failing:
            response.result = resource_pb2.Result.FAIL
        return response

    def Invoke(self, request):
        time.sleep(self._invoke_seconds)
        return self._mock.Invoke(request)

    def Call(self, request):
        raise AssertionError("no test calls a method of a resource")

    def run(self, body):
        def discarding():
            body()

        async def in_a_stack():
            settings = pulumi.runtime.Settings("project", "stack", monitor=self, engine=MockEngine(None), dry_run=False)
            pulumi.runtime.configure(settings)
            await pulumi.runtime.run_in_stack(discarding)

        async def to_its_end():
            asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # a refusal fails every Output
            try:
                await asyncio.wait_for(in_a_stack(), 60)
            finally:
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
                await asyncio.sleep(0)

        loop = asyncio.new_event_loop()
        try:
            contextvars.Context().run(loop.run_until_complete, to_its_end())
        finally:
            loop.close()
        return self

    def program(self, name):
        """The program as that resource described it."""
        return program.read(self.requests[name].object[keys.PROGRAM])
