// Package resiliencegrpc guards gRPC servers and clients, for unary and streaming calls. A call's
// resource is its full method, such as "/shop.Prices/Get".
package resiliencegrpc

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"libresilience.invalid/resilience"
)

const pushbackTrailer = "grpc-retry-pushback-ms"

// ServerOptions say how a server's calls are guarded. Each may be left out.
type ServerOptions struct {
	// Resource names a call's resource. By default it is the full method, or "grpc" for a method
	// that only an UnknownServiceHandler serves, since clients choose those names.
	Resource func(ctx context.Context, method string) string
	// Exempt lists the full methods that are never guarded, such as "/grpc.health.v1.Health/Check".
	Exempt []string
	// Call gives a call its keys, origin, cost and priority. If it leaves Keys nil, the key is the
	// client's address.
	Call func(ctx context.Context, method string) resilience.Call
	// TrustedProxies and ForwardedHeader are as in [resilience.MiddlewareOptions].
	TrustedProxies  []string
	ForwardedHeader string
}

type server struct {
	ServerOptions
	engine   *resilience.Engine
	proxies  *resilience.Proxies
	begin    func(*resilience.Guard, context.Context, resilience.Call) (*resilience.RPC, error)
	warnOnce sync.Once
}

func newServer(engine *resilience.Engine, options *ServerOptions) *server {
	s := &server{ServerOptions: *cmp.Or(options, &ServerOptions{}), engine: engine}
	s.ForwardedHeader = cmp.Or(s.ForwardedHeader, "x-forwarded-for")
	var err error
	if s.proxies, err = resilience.ParseProxies(s.TrustedProxies...); err != nil {
		panic(err)
	}
	return s
}

// UnaryServerInterceptor guards a server's unary calls. The options may be nil. It panics if a trusted
// proxy cannot be read.
//
// A refusal, also one that a handler returns, is answered with RESOURCE_EXHAUSTED, UNAVAILABLE or
// PERMISSION_DENIED. The handler's context ends at the client's deadline or the rules' timeout.
func UnaryServerInterceptor(engine *resilience.Engine, options *ServerOptions) grpc.UnaryServerInterceptor {
	s := newServer(engine, options)
	s.begin = (*resilience.Guard).BeginUnaryRPC
	return func(
		ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
	) (response any, err error) {
		err = s.serve(ctx, info.FullMethod, info.FullMethod, func(ctx context.Context, _ *resilience.RPC) (err error) {
			response, err = handler(ctx, request)
			return err
		})
		return response, err
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams. A stream is one call, and holds its
// permit until its handler returns.
func StreamServerInterceptor(engine *resilience.Engine, options *ServerOptions) grpc.StreamServerInterceptor {
	s := newServer(engine, options)
	s.begin = (*resilience.Guard).BeginRPC
	return func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		resource := info.FullMethod
		// An UnknownServiceHandler has no service, and streams both ways.
		if service == nil && info.IsClientStream && info.IsServerStream {
			resource = "grpc"
			s.warnOfUnknownService(info.FullMethod)
		}
		return s.serve(stream.Context(), info.FullMethod, resource, func(ctx context.Context, rpc *resilience.RPC) error {
			if rpc == nil {
				return handler(service, stream)
			}
			return handler(service, &serverStream{stream, ctx, activity{onBusy: rpc.Pause, onIdle: rpc.Resume}})
		})
	}
}

func (s *server) warnOfUnknownService(method string) {
	if s.Resource == nil {
		s.warnOnce.Do(func() {
			slog.Warn(`resilience: the calls of an UnknownServiceHandler are calls to "grpc", so no rule `+
				"for one method applies to them; set ServerOptions.Resource", "method", method)
		})
	}
}

// A serverStream does not count the time that it waits for its client.
type serverStream struct {
	grpc.ServerStream
	ctx   context.Context
	waits activity
}

func (s *serverStream) SendMsg(message any) error {
	return s.waits.run(s.ServerStream.SendMsg, message)
}
func (s *serverStream) RecvMsg(message any) error {
	return s.waits.run(s.ServerStream.RecvMsg, message)
}

func (s *serverStream) Context() context.Context { return s.ctx }

// serve gives handle no RPC for an exempt method.
func (s *server) serve(
	ctx context.Context, method, resource string, handle func(context.Context, *resilience.RPC) error,
) error {
	if slices.Contains(s.Exempt, method) {
		return handle(ctx, nil)
	}
	if s.Resource != nil {
		resource = cmp.Or(s.Resource(ctx, method), resource)
	}
	guard, err := s.engine.Guard(resource)
	if err != nil {
		return refuse(ctx, err)
	}
	rpc, err := s.begin(guard, ctx, s.callOf(ctx, method))
	if err != nil {
		return refuse(ctx, err)
	}
	result := resultOf(errPanicked)
	defer func() { rpc.End(result) }()
	err = handle(rpc.Context(), rpc)
	if result = resultOf(err); errors.Is(err, resilience.ErrRejected) {
		return refuse(ctx, err)
	}
	return err
}

var errPanicked = status.Error(codes.Internal, "the handler panicked")

func (s *server) callOf(ctx context.Context, method string) (call resilience.Call) {
	if s.Call != nil {
		call = s.Call(ctx, method)
	}
	if client, isKnown := peer.FromContext(ctx); call.Keys == nil && isKnown && client.Addr != nil {
		forwarded := metadata.ValueFromIncomingContext(ctx, s.ForwardedHeader)
		call.Keys = s.proxies.ClientKeys(client.Addr.String(), forwarded)
	}
	call.Inbound = true
	return call
}

// resultOf finds an error's code as a server does before sending it.
func resultOf(err error) resilience.RPCResult {
	found, isStatus := status.FromError(err)
	if !isStatus {
		found = status.FromContextError(err)
	}
	return resilience.RPCResult{Err: err, Code: uint32(found.Code())}
}

// refuse shows a client the rule's message, and never the name of a rule or a resource.
func refuse(ctx context.Context, err error) error {
	code := codes.Code(resilience.RPCCode(err))
	var rejected *resilience.RejectedError
	if !errors.As(err, &rejected) {
		if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
			return status.FromContextError(err).Err()
		}
		return status.Error(code, "the service is unavailable")
	}
	if after, isKnown := rejected.RetryAfter(); isKnown {
		milliseconds := int64((after-1)/time.Millisecond) + 1
		// It fails only if the client has gone.
		_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackTrailer, strconv.FormatInt(milliseconds, 10)))
	}
	return status.Error(code, cmp.Or(rejected.Message(), "refused: "+rejected.Reason()))
}
