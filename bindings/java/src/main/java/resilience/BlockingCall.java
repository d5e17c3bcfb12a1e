package resilience;

/** A protected call whose caller waits: fallback ( retry ( admission ( timeout ( work ) ) ) ). */
final class BlockingCall {
    private BlockingCall() {}

    static <T> T run(Policy<T> policy, Work<? extends T> work, boolean isCommand) throws Exception {
        long deadlineNs = policy.time.deadlineIn(policy.withinNs);
        Scope scope = Scope.current();
        for (int number = 1; ; number++) {
            Exception cause;
            try {
                long answer = policy.ask(scope, deadlineNs);
                if (answer >= Native.QUICK_REFUSED) {
                    // It is not thrown, so that a refusal with a fallback unwinds no stack.
                    cause = policy.guard.explain(answer);
                } else if (isCommand || policy.guard.rulePool() != null) {
                    Flight<T> flight = new Flight<>(policy, answer, scope, number, deadlineNs);
                    return flight.runAndWait(work);
                } else {
                    return runHere(policy, work, answer, number, deadlineNs);
                }
            } catch (Exception error) {
                cause = error;
            }
            long pauseNs = policy.pauseAfter(cause, number, deadlineNs);
            if (pauseNs < 0) {
                return policy.recover(cause);
            }
            policy.time.sleep(pauseNs);
        }
    }

    private static <T> T runHere(Policy<T> policy, Work<? extends T> work, long answer, int number,
            long deadlineNs) throws Exception {
        Permit permit = new Permit(policy.guard, answer);
        permit.awaitTurn();
        int outcome = Native.FAILURE;
        try {
            T result = policy.judge(work.run(policy.attempt(permit, number, deadlineNs)));
            outcome = Native.SUCCESS;
            return result;
        } catch (Exception error) {
            outcome = policy.outcomeOf(error);
            throw error;
        } finally {
            permit.endUnshared(outcome);
        }
    }
}
