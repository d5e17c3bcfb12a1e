package resilience;

/** The rules were not accepted, and nothing has changed. */
public final class RuleException extends EngineException {
    private static final long serialVersionUID = 1;

    private final String file;
    private final int line;
    private final String problem;

    RuleException(String message, String file, int line, String problem) {
        super(Native.ERROR_RULES, message);
        this.file = file;
        this.line = line;
        this.problem = problem;
    }

    /** The file that is at fault. */
    public String file() {
        return file;
    }

    /** The line, counted from 1, or zero if no one line is at fault. */
    public int line() {
        return line;
    }

    /** The message without the file and the line. */
    public String problem() {
        return problem;
    }
}
