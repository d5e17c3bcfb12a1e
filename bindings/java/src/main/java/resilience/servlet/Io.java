package resilience.servlet;

import resilience.ClientWaits;

/** A read or a write that may wait for the client. */
@FunctionalInterface
interface Io<T, E extends Exception> {
    T run() throws E;

    /** One that gives nothing. */
    @FunctionalInterface
    interface Action<E extends Exception> {
        void run() throws E;
    }

    static <T, E extends Exception> T get(ClientWaits waits, Io<T, E> io) throws E {
        waits.begin();
        try {
            return io.run();
        } finally {
            waits.end();
        }
    }

    static <E extends Exception> void run(ClientWaits waits, Action<E> io) throws E {
        waits.begin();
        try {
            io.run();
        } finally {
            waits.end();
        }
    }
}
