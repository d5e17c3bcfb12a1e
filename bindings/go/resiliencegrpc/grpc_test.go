package resiliencegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"libresilience.invalid/resilience"
	"libresilience.invalid/resilience/resiliencegrpc"
)

const check, watch = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"

var background = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// A service ends both of its methods with one function. Its stream first sends a message.
type service struct {
	health.UnimplementedHealthServer
	handle func(context.Context) error
}

func (s *service) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	return &health.HealthCheckResponse{}, s.handle(ctx)
}

func (s *service) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	if err := stream.Send(&health.HealthCheckResponse{}); err != nil {
		return err
	}
	return s.handle(stream.Context())
}

// A rig is a guarded client of a guarded server, each with its own engine.
type rig struct {
	client, server *resilience.Engine
	clientClock    *resilience.ManualClock
	connection     *grpc.ClientConn
}

func newRig(t *testing.T, clientRules, serverRules string, handle func(context.Context) error) *rig {
	r := &rig{clientClock: &resilience.ManualClock{}}
	r.client = must(resilience.Open(resilience.Text(clientRules), &resilience.Options{Clock: r.clientClock}))
	r.server = must(resilience.Open(resilience.Text(serverRules), nil))
	r.connect(t, handle)
	return r
}

func (r *rig) connect(t *testing.T, handle func(context.Context) error) {
	options := &resiliencegrpc.ServerOptions{TrustedProxies: []string{"loopback"}, Exempt: []string{"/exempt/Method"}}
	server := grpc.NewServer(
		grpc.UnaryInterceptor(resiliencegrpc.UnaryServerInterceptor(r.server, options)),
		grpc.StreamInterceptor(resiliencegrpc.StreamServerInterceptor(r.server, options)),
		grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return status.Error(codes.NotFound, "") }))
	health.RegisterHealthServer(server, &service{handle: handle})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go server.Serve(listener)
	r.connection = must(grpc.NewClient(listener.Addr().String(), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(resiliencegrpc.UnaryClientInterceptor(r.client, nil)),
		grpc.WithStreamInterceptor(resiliencegrpc.StreamClientInterceptor(r.client, nil))))
	t.Cleanup(func() { r.connection.Close(); server.Stop() })
}

func (r *rig) call(ctx context.Context, method string) error {
	request := &health.HealthCheckRequest{}
	if method != watch {
		return r.connection.Invoke(ctx, method, request, &health.HealthCheckResponse{})
	}
	stream, err := health.NewHealthClient(r.connection).Watch(ctx, request)
	for err == nil {
		_, err = stream.Recv()
	}
	if err == io.EOF {
		return nil
	}
	return err
}

type counts struct{ succeeded, failed, cancelled, timedOut uint64 }

// settled gives how a resource's calls have ended, once they all have.
func settled(t *testing.T, engine *resilience.Engine, resource string) counts {
	t.Helper()
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
		s := must(must(engine.Guard(resource)).Stats())
		if s.Admitted == s.Succeeded+s.Failed+s.Cancelled+s.TimedOut && s.InFlight == 0 {
			return counts{s.Succeeded, s.Failed, s.Cancelled, s.TimedOut}
		}
	}
	t.Fatal("a permit was never ended")
	return counts{}
}

func bothKinds(t *testing.T, test func(t *testing.T, method string)) {
	t.Run("unary", func(t *testing.T) { test(t, check) })
	t.Run("stream", func(t *testing.T) { test(t, watch) })
}

func succeed(context.Context) error { return nil }

func TestBothSidesCountACodeAlike(t *testing.T) {
	bothKinds(t, func(t *testing.T, method string) {
		for err, want := range map[error]counts{
			nil:                                     {succeeded: 1},
			status.Error(codes.NotFound, ""):        {succeeded: 1},
			status.Error(codes.InvalidArgument, ""): {succeeded: 1},
			status.Error(codes.ResourceExhausted, ""):                      {cancelled: 1},
			status.Error(codes.DeadlineExceeded, ""):                       {timedOut: 1},
			status.Error(codes.Unavailable, ""):                            {failed: 1},
			errors.New("plain"):                                            {failed: 1},
			fmt.Errorf("wrapped: %w", status.Error(codes.Unavailable, "")): {failed: 1},
		} {
			r := newRig(t, "[]", "[]", func(context.Context) error { return err })
			equal(t, status.Code(r.call(background, method)), status.Code(err))
			equal(t, settled(t, r.server, method), want)
			equal(t, settled(t, r.client, method), want)
		}
	})
}

func TestEachRefusalHasItsCodeOnBothSides(t *testing.T) {
	bothKinds(t, func(t *testing.T, method string) {
		for rules, want := range map[string]codes.Code{
			`limit = [{pattern = ".*", rate = "0/s"}]`:     codes.ResourceExhausted,
			`breaker = [{pattern = ".*", force = "open"}]`: codes.Unavailable,
			`access = [{pattern = ".*", allow = ["ops"]}]`: codes.PermissionDenied,
		} {
			equal(t, status.Code(newRig(t, "[]", rules, succeed).call(background, method)), want)
			err := newRig(t, rules, "[]", succeed).call(background, method)
			equal(t, status.Code(err), want)
			equal(t, errors.Is(err, resilience.ErrRejected), true)
		}
	})
}

func TestARefusalInsideAHandlerIsAnsweredAsOne(t *testing.T) {
	bothKinds(t, func(t *testing.T, method string) {
		var r *rig
		r = newRig(t, "[]", `limit = [{resource = "secret", rate = "0/s", message = "later"}]`,
			func(ctx context.Context) error { return must(r.server.Guard("secret")).Wait(ctx) })
		answer := status.Convert(r.call(background, method))
		equal(t, fmt.Sprint(answer.Code(), " ", answer.Message()), "ResourceExhausted later")
		equal(t, settled(t, r.server, method), counts{cancelled: 1})
	})
}

func TestTheKeyIsTheClientsAddress(t *testing.T) {
	r := newRig(t, "[]", `limit = [{pattern = ".*", rate = "1/h", per = "key"}]`, succeed)
	from := func(address string) codes.Code {
		return status.Code(r.call(metadata.AppendToOutgoingContext(background, "x-forwarded-for", address), check))
	}
	equal(t, from("2001:db8::1"), codes.OK)
	equal(t, from("2001:db8::2"), codes.ResourceExhausted)
	equal(t, from("192.0.2.7"), codes.OK)
}

func TestClientsCannotInventResources(t *testing.T) {
	r := newRig(t, "[]", "[]", succeed)
	for _, method := range []string{"/no/One", "/no/Two", "/exempt/Method"} {
		equal(t, status.Code(r.call(background, method)), codes.NotFound)
	}
	equal(t, settled(t, r.server, "grpc"), counts{succeeded: 2})
	equal(t, len(must(r.server.Stats()).Resources), 1)
}

func TestATimeoutRuleTravelsAsTheDeadline(t *testing.T) {
	bothKinds(t, func(t *testing.T, method string) {
		const rule = `timeout = [{pattern = ".*", after = "1h"}]`
		for _, rules := range [][2]string{{rule, "[]"}, {"[]", rule}} {
			want := time.Hour
			if method == watch && rules[1] == rule {
				// A stream's client can add a second timeout.
				want *= 2
			}
			r := &rig{
				client: must(resilience.Open(resilience.Text(rules[0]), nil)),
				server: must(resilience.Open(resilience.Text(rules[1]), nil)),
			}
			r.connect(t, func(ctx context.Context) error {
				if deadline, _ := ctx.Deadline(); time.Until(deadline).Round(time.Hour) != want {
					return fmt.Errorf("the deadline is %v", deadline)
				}
				return nil
			})
			equal(t, r.call(background, method), nil)
		}
	})
}

func TestAServerThatHangsTimesOutAndAClientThatLeavesIsNeutral(t *testing.T) {
	bothKinds(t, func(t *testing.T, method string) {
		running := make(chan struct{})
		r := newRig(t, `timeout = [{pattern = ".*", after = "1s"}]`, "[]", func(ctx context.Context) error {
			running <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		})
		go func() { <-running; r.clientClock.Advance(2 * time.Second) }()
		equal(t, status.Code(r.call(background, method)), codes.DeadlineExceeded)
		equal(t, settled(t, r.client, method), counts{timedOut: 1})

		ctx, leave := context.WithCancel(background)
		go func() { <-running; leave() }()
		equal(t, status.Code(r.call(ctx, method)), codes.Canceled)
		equal(t, settled(t, r.client, method), counts{timedOut: 1, cancelled: 1})
		equal(t, settled(t, r.server, method), counts{cancelled: 2})
	})
}

func TestAUnaryCallIsRetriedAsTheServerAsks(t *testing.T) {
	const retrying = `retry = [{pattern = ".*", attempts = 3, backoff = "1ms", jitter = false}]`
	for _, c := range []struct {
		code     codes.Code
		pushback string
		attempts int32
		slept    time.Duration
	}{
		{codes.Unavailable, "", 3, 3 * time.Millisecond},
		{codes.Unavailable, "-1", 1, 0},
		{codes.ResourceExhausted, "", 1, 0},
		{codes.ResourceExhausted, "2000", 3, 4 * time.Second},
		{codes.Internal, "", 1, 0},
	} {
		var attempts atomic.Int32
		r := newRig(t, retrying, "[]", func(ctx context.Context) error {
			if attempts.Add(1); c.pushback != "" {
				grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", c.pushback))
			}
			return status.Error(c.code, "")
		})
		equal(t, status.Code(r.call(background, check)), c.code)
		equal(t, attempts.Load(), c.attempts)
		equal(t, r.clientClock.Now(), c.slept)
	}
}

func TestAStreamHoldsItsSeatUntilItEnds(t *testing.T) {
	const oneSeat = `bulkhead = [{pattern = ".*", max = 1}]`
	for _, rules := range [][2]string{{oneSeat, "[]"}, {"[]", oneSeat}} {
		r := newRig(t, rules[0], rules[1], func(ctx context.Context) error { <-ctx.Done(); return nil })
		ctx, leave := context.WithCancel(background)
		must(must(health.NewHealthClient(r.connection).Watch(ctx, &health.HealthCheckRequest{})).Recv())
		equal(t, status.Code(r.call(background, watch)), codes.Unavailable)
		leave()
		equal(t, settled(t, r.client, watch).cancelled, 1)
		equal(t, settled(t, r.server, watch), counts{cancelled: 1})
	}
}

func TestAMessageThatCannotBeEncodedIsNoFailureOfTheServer(t *testing.T) {
	r := newRig(t, "[]", "[]", succeed)
	client, request := health.NewHealthClient(r.connection), &health.HealthCheckRequest{Service: "\xff"}
	_, err := client.Check(background, request)
	equal(t, status.Code(err), codes.Internal)
	equal(t, settled(t, r.client, check), counts{cancelled: 1})
	_, err = client.Watch(background, request)
	equal(t, status.Code(err), codes.Internal)
	equal(t, settled(t, r.client, watch), counts{cancelled: 1})
}

// garbage encodes every message as bytes that no server can decode.
type garbage struct{}

func (garbage) Marshal(any) ([]byte, error) { return []byte{0xff}, nil }
func (garbage) Unmarshal([]byte, any) error { return nil }
func (garbage) Name() string                { return "proto" }

func TestAMessageThatCannotBeDecodedIsNoFailureOfTheHandler(t *testing.T) {
	r := newRig(t, "[]", "[]", succeed)
	client := health.NewHealthClient(r.connection)
	_, err := must(client.Watch(background, &health.HealthCheckRequest{}, grpc.ForceCodec(garbage{}))).Recv()
	equal(t, status.Code(err), codes.Internal)
	equal(t, settled(t, r.server, watch), counts{cancelled: 1})
}

const slowCalls = `breaker = [{pattern = ".*", slow_after = "1min", slow_ratio = 0.5, min_calls = 1}]`

func TestOurOwnSlowReadingOfAStreamOpensNoBreaker(t *testing.T) {
	r := newRig(t, slowCalls, "[]", succeed)
	stream := must(health.NewHealthClient(r.connection).Watch(background, &health.HealthCheckRequest{}))
	must(stream.Recv())
	r.clientClock.Advance(time.Hour)
	_, err := stream.Recv()
	equal(t, err, io.EOF)
	equal(t, settled(t, r.client, watch), counts{succeeded: 1})
	equal(t, r.call(background, watch), nil)
}

// A slowClient takes an hour over each message.
type slowClient struct {
	grpc.ServerStream
	clock *resilience.ManualClock
}

func (s slowClient) Context() context.Context { return background }
func (s slowClient) RecvMsg(any) error        { s.clock.Advance(time.Hour); return nil }
func (s slowClient) SendMsg(any) error        { s.clock.Advance(time.Hour); return nil }

func TestOnlyAStreamsOwnTimeOpensItsServersBreaker(t *testing.T) {
	clock := &resilience.ManualClock{}
	engine := must(resilience.Open(resilience.Text(slowCalls), &resilience.Options{Clock: clock}))
	defer engine.Close()
	intercept := resiliencegrpc.StreamServerInterceptor(engine, nil)
	serve := func(ownTime time.Duration) codes.Code {
		return status.Code(intercept(t, slowClient{clock: clock}, &grpc.StreamServerInfo{FullMethod: watch},
			func(_ any, stream grpc.ServerStream) error {
				clock.Advance(ownTime)
				return errors.Join(stream.RecvMsg(nil), stream.SendMsg(nil))
			}))
	}
	equal(t, [...]codes.Code{serve(0), serve(0), serve(time.Hour), serve(0)}, [...]codes.Code{3: codes.Unavailable})
}

func TestAStreamsHandlerGetsItsWholeTimeoutAfterASlowClient(t *testing.T) {
	for ownTime, want := range map[time.Duration]counts{69 * time.Minute: {succeeded: 1}, 70 * time.Minute: {timedOut: 1}} {
		clock := &resilience.ManualClock{}
		rules := resilience.Text(`timeout = [{pattern = ".*", after = "70min"}]`)
		engine := must(resilience.Open(rules, &resilience.Options{Clock: clock}))
		defer engine.Close()
		err := resiliencegrpc.StreamServerInterceptor(engine, nil)(t, slowClient{clock: clock},
			&grpc.StreamServerInfo{FullMethod: watch}, func(_ any, stream grpc.ServerStream) error {
				equal(t, stream.RecvMsg(nil), nil)
				clock.Advance(ownTime)
				return stream.Context().Err()
			})
		equal(t, err == nil, want.succeeded == 1)
		equal(t, settled(t, engine, watch), want)
	}
}

func TestAStreamThatIsDroppedGivesBackItsSeat(t *testing.T) {
	r := newRig(t, "[]", "[]", func(ctx context.Context) error { <-ctx.Done(); return nil })
	inFlight := func() uint64 {
		runtime.GC()
		return must(must(r.client.Guard(watch)).Stats()).InFlight
	}
	stream := must(health.NewHealthClient(r.connection).Watch(background, &health.HealthCheckRequest{}))
	equal(t, inFlight(), 1)
	must(stream.Recv())
	for start := time.Now(); inFlight() != 0 && time.Since(start) < time.Minute; {
		runtime.Gosched()
	}
	equal(t, settled(t, r.client, watch), counts{cancelled: 1})
}
