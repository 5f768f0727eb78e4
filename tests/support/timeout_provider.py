"""A Pulumi plugin whose resources time out as it waits for them. Pulumi goes on to deletions after that error."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.any_pb2 import Any
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def Handshake(self, request, context):
        return provider_pb2.ProviderHandshakeResponse()

    def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version="1.0.0")

    def Configure(self, request, context):
        return provider_pb2.ConfigureResponse()

    def Check(self, request, context):
        return provider_pb2.CheckResponse(inputs=request.news)

    CheckConfig = Check

    def Create(self, request, context):
        detail = Any()
        detail.Pack(provider_pb2.ErrorResourceAwaitFailed())
        packed = detail.SerializeToString()
        status = b"\x08\x02\x1a" + bytes([len(packed)]) + packed  # a google.rpc.Status: UNKNOWN, with that detail
        context.set_trailing_metadata([("grpc-status-details-bin", status)])
        context.abort(grpc.StatusCode.UNKNOWN, "timed out")

    def Cancel(self, request, context):
        return Empty()


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(2))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(Provider(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()
