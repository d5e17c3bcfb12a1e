package resilience;

import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.Optional;

/** One source's rules, to open an engine with or to load. It is immutable. */
public final class Rules {
    /** No rules. Loading them clears a source. */
    public static final Rules NONE = files();

    private final List<Path> files;
    private final String text;
    private final String source;
    private final String format;

    private Rules(List<Path> files, String text, String source, String format) {
        this.files = files;
        this.text = text;
        this.source = source;
        this.format = format;
    }

    /** The rules of some files, read as one set when they are loaded. */
    public static Rules files(Path... files) {
        return new Rules(List.of(files), null, "", "");
    }

    /** TOML, Sentinel's JSON or Hystrix's properties. "[]" is no rules; empty text is an error. */
    public static Rules text(String text) {
        return new Rules(List.of(), Objects.requireNonNull(text, "text"), "", "");
    }

    /**
     * Rules built in code.
     *
     * @throws RuleException if one is not valid
     */
    public static Rules of(Rule... rules) {
        List<Rule> snapshot = List.of(rules);
        Packet packet = new Packet().number(snapshot.size());
        snapshot.forEach(rule -> rule.write(packet));
        return text(Native.text(Native.buildRules(packet.toBytes())));
    }

    /** Names their source, in place of "default". A load replaces only its own source. */
    public Rules source(String name) {
        return new Rules(files, text, Objects.requireNonNull(name, "source"), format);
    }

    /**
     * Names their format, where it cannot be told from the rules: "toml", "hystrix", "sentinel",
     * "flow", "degrade", "system", "authority", "param-flow" or "isolation".
     */
    public Rules format(String name) {
        return new Rules(files, text, source, Objects.requireNonNull(name, "format"));
    }

    /** Their text, which is TOML for rules built in code. Empty for files. */
    public Optional<String> text() {
        return Optional.ofNullable(text);
    }

    boolean isOneFile() {
        return files.size() == 1;
    }

    /** What engine.c reads. */
    byte[] write(Packet packet) {
        return packet.text(source).text(format).text(text).texts(files).toBytes();
    }
}
