package resilience

// #include <resilience.h>
import "C"

import (
	"context"
	"fmt"
)

// Why the engine could not do something. Test for them with errors.Is.
var (
	// ErrClosed means that the engine has been closed.
	ErrClosed error = status(C.RSL_ERROR_CLOSED)
	// ErrStale means that the permit has already ended.
	ErrStale error = status(C.RSL_ERROR_STALE)
	// ErrInvalid means that a name or a setting is not valid.
	ErrInvalid error = status(C.RSL_ERROR_INVALID)
	// ErrTooSmall means that a table is full. The message names the option to raise.
	ErrTooSmall error = status(C.RSL_ERROR_CAPACITY)
	// ErrSegment means that the shared segment cannot be used.
	ErrSegment error = status(C.RSL_ERROR_SEGMENT)
	// ErrConflict means that another agent already leases for the segment.
	ErrConflict error = status(C.RSL_ERROR_CONFLICT)
	// ErrBusy means that another writer has held the engine's lock for too long.
	ErrBusy error = status(C.RSL_ERROR_BUSY)
	// ErrReadOnly means that the engine is open for reading only.
	ErrReadOnly error = status(C.RSL_ERROR_READ_ONLY)
)

// Why [Guard.Retry] gives up.
var (
	// ErrNoAttempts means that the attempts are used up, or that no rule allows a retry.
	ErrNoAttempts error = status(C.RSL_GAVE_UP_ATTEMPTS)
	// ErrNoTime means that the pause would pass the deadline.
	ErrNoTime error = status(C.RSL_GAVE_UP_DEADLINE)
	// ErrNoBudget means that retries already make up their share of the load.
	ErrNoBudget error = status(C.RSL_GAVE_UP_BUDGET)
)

// ErrTimeout means that a timeout rule cut an attempt short. It is also a context.DeadlineExceeded.
var ErrTimeout error = timeoutError{}

// A timeoutError names its guard, which tells an attempt's own timeout from that of an outer call.
type timeoutError struct{ guard *Guard }

func (e timeoutError) Error() string {
	if e.guard == nil {
		return "resilience: the call timed out"
	}
	return fmt.Sprintf("resilience: %q timed out", e.guard.resource)
}
func (timeoutError) Timeout() bool        { return true }
func (timeoutError) Is(target error) bool { return target == ErrTimeout }
func (timeoutError) Unwrap() error        { return context.DeadlineExceeded }

// errTooLate is the context.DeadlineExceeded of a call that never began. An outer call can tell it
// from a dependency's.
var errTooLate error = tooLateError{}

type tooLateError struct{}

func (tooLateError) Error() string   { return context.DeadlineExceeded.Error() }
func (tooLateError) Timeout() bool   { return true }
func (tooLateError) Temporary() bool { return true }
func (tooLateError) Unwrap() error   { return context.DeadlineExceeded }

// unstarted is the error of a call whose context ended with err before the work could begin.
func unstarted(ctx context.Context, err error) error {
	if err != context.DeadlineExceeded {
		return err
	}
	chainOf(ctx).noteRefusal(true)
	return errTooLate
}

// cutShort is the work's own error after a timeout.
type cutShort struct {
	timeoutError
	cause error
}

func (e *cutShort) Error() string   { return e.timeoutError.Error() + ": " + e.cause.Error() }
func (e *cutShort) Unwrap() []error { return []error{e.timeoutError, e.cause} }

// A RuleError says why rules were not accepted. Nothing has changed.
type RuleError struct {
	File string
	// Line counts from 1. It is zero if no one line is at fault.
	Line  int
	Cause string

	message string
}

func (e *RuleError) Error() string { return "resilience: " + e.message }

// A status is one of the C library's, other than RSL_OK.
type status int32

func (s status) Error() string {
	return "resilience: " + C.GoString(C.rsl_status_message(C.rsl_status(s)))
}

type explained struct {
	status  status
	message string
}

func (e *explained) Error() string { return "resilience: " + e.message }
func (e *explained) Unwrap() error { return e.status }

func errorOf(code C.rsl_status) error {
	if code == C.RSL_OK {
		return nil
	}
	return status(code)
}

// explaining runs a function that explains its failures.
func explaining(run func(**C.rsl_error) C.rsl_status) error {
	var failure *C.rsl_error
	code := run(&failure)
	if failure == nil {
		return errorOf(code)
	}
	defer C.rsl_error_free(failure)
	message := stringOf(failure.message.data, failure.message.length)
	if code != C.RSL_ERROR_RULES {
		return &explained{status(code), message}
	}
	return &RuleError{
		File:    stringOf(failure.file.data, failure.file.length),
		Line:    int(failure.line),
		Cause:   stringOf(failure.cause.data, failure.cause.length),
		message: message,
	}
}
