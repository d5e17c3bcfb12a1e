package resiliencegrpc

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"libresilience.invalid/resilience"
)

// ClientOptions say how a client's calls are guarded. Each may be left out.
type ClientOptions struct {
	// Resource names a call's resource. By default it is the full method.
	Resource func(ctx context.Context, method string) string
	// Call gives a call its keys, origin, cost and priority.
	Call func(ctx context.Context, method string) resilience.Call
}

func (o *ClientOptions) describe(
	ctx context.Context, engine *resilience.Engine, method string,
) (guard *resilience.Guard, call resilience.Call, err error) {
	resource := method
	if o != nil && o.Resource != nil {
		resource = cmp.Or(o.Resource(ctx, method), method)
	}
	if o != nil && o.Call != nil {
		call = o.Call(ctx, method)
	}
	guard, err = engine.Guard(resource)
	return guard, call, err
}

// UnaryClientInterceptor guards a client's unary calls. The options may be nil.
//
// The rules' timeout goes to the server as the call's deadline. With a retry rule, a call is made again
// after UNAVAILABLE, and after RESOURCE_EXHAUSTED if the server says when. A refusal is both a
// [resilience.RejectedError] and a gRPC status.
func UnaryClientInterceptor(engine *resilience.Engine, options *ClientOptions) grpc.UnaryClientInterceptor {
	return func(
		ctx context.Context, method string, request, reply any, connection *grpc.ClientConn,
		invoke grpc.UnaryInvoker, callOptions ...grpc.CallOption,
	) error {
		guard, call, err := options.describe(ctx, engine, method)
		if err != nil {
			return withStatus(err)
		}
		return withStatus(guard.DoRPC(ctx, call, func(ctx context.Context) resilience.RPCResult {
			var trailer metadata.MD
			err := invoke(ctx, method, request, reply, connection,
				append(slices.Clip(callOptions), grpc.Trailer(&trailer))...)
			return withPushback(resultOfSending(err), trailer)
		}))
	}
}

// StreamClientInterceptor is [UnaryClientInterceptor] for streams, which are never retried. A stream
// is one call. It holds its permit until it is read to its end, fails, is garbage collected, or its
// context ends.
func StreamClientInterceptor(engine *resilience.Engine, options *ClientOptions) grpc.StreamClientInterceptor {
	return func(
		ctx context.Context, description *grpc.StreamDesc, connection *grpc.ClientConn, method string,
		open grpc.Streamer, callOptions ...grpc.CallOption,
	) (stream grpc.ClientStream, err error) {
		guard, call, err := options.describe(ctx, engine, method)
		if err != nil {
			return nil, withStatus(err)
		}
		rpc, err := guard.BeginRPC(ctx, call)
		if err != nil {
			return nil, withStatus(err)
		}
		var ending sync.Once
		count := func(err error) { ending.Do(func() { rpc.End(resultOfSending(err)) }) }
		// gRPC holds end for as long as the stream is open, so nothing there may lead to guarded.
		guarded := &clientStream{waits: activity{onBusy: rpc.Resume, onIdle: rpc.Pause}}
		cleanup := runtime.AddCleanup(guarded, count, errDropped)
		end := func(err error) {
			cleanup.Stop()
			count(err)
		}
		// gRPC calls OnFinish however a stream ends, but an inner interceptor may never reach gRPC.
		defer func() {
			if stream == nil {
				end(cmp.Or(err, errPanicked))
			}
		}()
		stream, err = open(rpc.Context(), description, connection, method,
			append(slices.Clip(callOptions), grpc.OnFinish(end))...)
		if err != nil {
			return nil, err
		}
		rpc.Pause()
		guarded.ClientStream = stream
		return guarded, nil
	}
}

// errDropped ends only the call. The server may still be working on what the stream has sent.
var errDropped = status.Error(codes.Canceled, "the stream was dropped")

// A clientStream counts only the time that it waits for its server.
type clientStream struct {
	grpc.ClientStream
	waits activity
}

func (s *clientStream) SendMsg(message any) error {
	return s.waits.run(s.ClientStream.SendMsg, message)
}
func (s *clientStream) RecvMsg(message any) error {
	return s.waits.run(s.ClientStream.RecvMsg, message)
}

func (s *clientStream) Header() (metadata.MD, error) {
	s.waits.add(1)
	defer s.waits.add(-1)
	return s.ClientStream.Header()
}

// resultOfSending takes a message that gRPC could not encode for a call that its caller gave up. gRPC
// reports it as INTERNAL, though the server has had no part in it.
func resultOfSending(err error) resilience.RPCResult {
	result := resultOf(err)
	if codes.Code(result.Code) == codes.Internal &&
		strings.HasPrefix(status.Convert(err).Message(), "grpc: error while marshaling") {
		result.Code = uint32(codes.Canceled)
	}
	return result
}

func withPushback(result resilience.RPCResult, trailer metadata.MD) resilience.RPCResult {
	if values := trailer.Get(pushbackTrailer); len(values) > 0 {
		milliseconds, err := strconv.ParseInt(values[0], 10, 40)
		// gRPC takes a value that it cannot read to ask for no retry.
		if err != nil {
			milliseconds = -1
		}
		result.Pushback, result.HasPushback = time.Duration(milliseconds)*time.Millisecond, true
	}
	return result
}

// A statusError is a guard's error that status.Code can read.
type statusError struct {
	error
	code codes.Code
}

func (e statusError) Unwrap() error              { return e.error }
func (e statusError) GRPCStatus() *status.Status { return status.New(e.code, e.Error()) }

func withStatus(err error) error {
	if _, hasStatus := err.(interface{ GRPCStatus() *status.Status }); err == nil || hasStatus {
		return err
	}
	code := status.FromContextError(err).Code()
	if errors.Is(err, resilience.ErrRejected) || errors.Is(err, resilience.ErrClosed) {
		code = codes.Code(resilience.RPCCode(err))
	} else if code == codes.Unknown {
		return err
	}
	return statusError{err, code}
}
