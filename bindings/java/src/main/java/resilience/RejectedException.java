package resilience;

import java.io.Serializable;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Optional;

/** A rule refused the call, and its work was not started. */
public final class RejectedException extends GuardException {
    private static final long serialVersionUID = 1;

    /** A rule's words. An id always stands for the same ones. */
    record Label(int id, String name, String message) implements Serializable {
        static final Label NONE = new Label(0, "", "");
    }

    /** Its place among this process's refusals. */
    final transient long number = Unwinding.countRefusal();
    private final Reason reason;
    private final Label label;
    /** The packed answer, whose time is unpacked only if it is asked for. Zero has no time. */
    private final long refusal;
    /** Null if no rule refused it, or once it has been serialized. */
    private final transient Account account;

    RejectedException(String resource, Reason reason, Label label, long refusal, Account account) {
        super(resource);
        this.reason = reason;
        this.label = label;
        this.refusal = refusal;
        this.account = account;
    }

    static RejectedException forCapacity(String resource) {
        return new RejectedException(resource, Reason.CAPACITY, Label.NONE, 0, null);
    }

    /** The refusal that an error is, or that caused it. Frameworks wrap what a handler throws. */
    public static Optional<RejectedException> in(Throwable error) {
        return Wrappers.find(RejectedException.class, error);
    }

    /** The kind of rule that refused. */
    public Reason reason() {
        return reason;
    }

    /** The rule's name. Empty for an operator's force or a full table. */
    public Optional<String> rule() {
        return Optional.of(label.name()).filter(name -> !name.isEmpty());
    }

    /** The rule's own {@code message}, if it has one. */
    public Optional<String> ruleMessage() {
        return Optional.of(label.message()).filter(message -> !message.isEmpty());
    }

    /** When to try again, rounded up to six digits. Empty if no time can be given. */
    public Optional<Duration> retryAfter() {
        return Nanos.toDuration(retryAfterNs());
    }

    /** What is now left of the limit that refused, or else of the tightest. Empty with no limit. */
    public Optional<Quota> quota() {
        return account == null ? Optional.empty() : account.quota(label.id());
    }

    List<String> quotaHeaders(Collection<Quota.Headers> styles) {
        return account == null ? List.of() : account.headers(label.id(), retryAfterNs(), styles);
    }

    /** Tells the library whose it is, since another thread may be about to report it. */
    void recall() {
        if (account != null) {
            Native.recallRefusal(account.guard().handle, label.id());
            Reference.reachabilityFence(account);
        }
    }

    long retryAfterNs() {
        return Native.retryAfterNs(refusal);
    }

    @Override
    public String getMessage() {
        String why = retryAfterNs() == Nanos.NEVER ? Native.whyNoRetryTime(reason.status()) : "";
        return "the call to " + resource() + " was refused (" + reason.label() + ")"
                + rule().map(name -> " by " + name).orElse("")
                + ruleMessage().map(message -> ": " + message).orElse("")
                + (why.isEmpty() ? "" : "; " + why);
    }
}
