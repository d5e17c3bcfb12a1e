package resiliencegrpc_test

import (
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"libresilience.invalid/resilience"
	"libresilience.invalid/resilience/resiliencegrpc"
)

func Example() {
	engine := must(resilience.Open(resilience.Text(`system = {max_rate = "1/h"}`), nil))
	defer engine.Close()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	target, credentials := listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())

	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(resiliencegrpc.UnaryServerInterceptor(engine, nil)),
		grpc.ChainStreamInterceptor(resiliencegrpc.StreamServerInterceptor(engine, nil)))
	connection, err := grpc.NewClient(target, credentials,
		grpc.WithChainUnaryInterceptor(resiliencegrpc.UnaryClientInterceptor(engine, nil)),
		grpc.WithChainStreamInterceptor(resiliencegrpc.StreamClientInterceptor(engine, nil)))

	defer must(connection, err).Close()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go server.Serve(listener)
	defer server.Stop()
	for range 2 {
		_, err := grpc_health_v1.NewHealthClient(connection).Check(background, nil)
		fmt.Println(status.Code(err))
	}
	// Output:
	// OK
	// Unavailable
}
