"""Interceptors for gRPC. Each method is a resource, such as "/shop.Orders/Get".

server = grpc.server(pool, interceptors=[resilience.grpc.ServerInterceptor(engine)])
channel = grpc.intercept_channel(channel, resilience.grpc.ClientInterceptor(engine))

`resilience.grpc.aio` has those for `grpc.aio`.
"""

from ._client import ClientInterceptor
from ._server import ServerInterceptor

__all__ = ["ClientInterceptor", "ServerInterceptor"]
