package resilience.boot;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import org.springframework.util.FileSystemUtils;
import resilience.RuleException;
import resilience.Rules;

/**
 * One file's or one property's rules.
 *
 * @param origin where the user wrote them
 * @param fileName a name for them, which can say what kind of Sentinel rules they are
 * @param places where each line was written, if the content was put together from other files
 */
record Document(String origin, String fileName, byte[] content, List<String> places) {
    Document(String origin, String fileName, byte[] content) {
        this(origin, fileName, content, List.of());
    }

    /**
     * Gives an action all the documents as one set of rules, so that they change at one instant.
     * The engine reads a set from files, and those inside a jar are none until they are copied.
     */
    static <T> T asRules(List<Document> documents, Function<Rules, T> action) {
        if (documents.isEmpty()) {
            return action.apply(Rules.NONE);
        }
        List<Path> copies = new ArrayList<>();
        try {
            Path folder = Files.createTempDirectory(Path.of(System.getProperty(
                    "resilience.native.tmpdir", System.getProperty("java.io.tmpdir"))), "rules");
            try {
                for (Document document : documents) {
                    Path own =
                            Files.createDirectory(folder.resolve(Integer.toString(copies.size())));
                    copies.add(Files.write(own.resolve(document.safeName()), document.content));
                }
                return action.apply(Rules.files(copies.toArray(Path[]::new)));
            } finally {
                FileSystemUtils.deleteRecursively(folder);
            }
        } catch (IOException error) {
            throw new UncheckedIOException("cannot copy the rules to a temporary folder", error);
        } catch (RuleException refused) {
            String message = refused.getMessage();
            for (int at = 0; at < copies.size(); at++) {
                message = documents.get(at).withOwnPlaces(message, copies.get(at), refused.line());
            }
            throw new IllegalArgumentException(message);
        }
    }

    private String withOwnPlaces(String message, Path copy, int line) {
        String placed = line > 0 && line <= places.size()
                ? message.replace(copy + ":" + line, places.get(line - 1))
                : message;
        return placed.replace(copy.toString(), origin);
    }

    private String safeName() {
        return "_" + fileName.replaceAll("[^\\w.-]", "_");
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Document same && origin.equals(same.origin)
                && fileName.equals(same.fileName) && Arrays.equals(content, same.content);
    }

    @Override
    public int hashCode() {
        return origin.hashCode();
    }
}
