package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Runs each page's Java as one program, whose output must be the page's text blocks. */
class DocsTest {
    private static final Path EXAMPLE = Path.of("examples/spring-boot");
    private static final Pattern BLOCK = Pattern.compile("```(\\w+)\n(.*?)```", Pattern.DOTALL);
    private static final String PROGRAM = """
            import io.micrometer.core.instrument.MeterRegistry;
            import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
            import jakarta.servlet.Filter;
            import java.io.*;
            import java.nio.file.Path;
            import java.time.Duration;
            import java.util.List;
            import java.util.concurrent.*;
            import java.util.function.*;
            import org.springframework.context.annotation.*;
            import resilience.*;
            import resilience.Scope;
            import resilience.micrometer.*;
            import resilience.servlet.*;
            import resilience.spring.*;
            %s
            class Page {
                public static void main(String[] arguments) throws Exception {
                    %s
                }
            }
            """;

    @ParameterizedTest
    @ValueSource(strings = {"docs/java.md", "docs/java-spring.md", "docs/java-migration.md"})
    void thePagePrintsWhatItSays(Path page, @TempDir Path folder) throws Exception {
        StringBuilder classes = new StringBuilder();
        StringBuilder statements = new StringBuilder();
        StringBuilder expected = new StringBuilder();
        for (Matcher block = BLOCK.matcher(Files.readString(page)); block.find(); ) {
            String text = block.group(2);
            switch (block.group(1)) {
                case "java" -> (text.matches("(?s)(@|class ).*") ? classes : statements)
                        .append(text);
                case "text" -> expected.append(text);
                case "toml" -> Files.writeString(folder.resolve("rules.toml"), text);
                case "diff" -> assertIsTheExample(text);
                default -> assertTrue(List.of("sh", "xml", "yaml").contains(block.group(1)));
            }
        }
        assertFalse(expected.isEmpty());

        Path source = Files.writeString(folder.resolve("Page.java"),
                PROGRAM.formatted(classes, statements));
        String classPath = System.getProperty("java.class.path");
        assertEquals(0, ToolProvider.getSystemJavaCompiler().run(null, null, null,
                "-proc:none", "-Xlint:all,-try,-path,-classfile", "-Werror", "-cp", classPath,
                        source.toString()));
        Path errors = folder.resolve("errors");
        Process program = new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "-cp", ".:" + classPath, "Page")
                .directory(folder.toFile()).redirectError(errors.toFile()).start();
        String output = new String(program.getInputStream().readAllBytes());
        assertEquals(0, program.waitFor(), Files.readString(errors));
        assertEquals(expected.toString(), output);
    }

    /** What a page shows as the state after a change must be in the example, which is tested. */
    private static void assertIsTheExample(String diff) throws IOException {
        StringBuilder example = new StringBuilder(Files.readString(EXAMPLE.resolve("pom.xml")));
        try (Stream<Path> files = Files.list(EXAMPLE.resolve("src/main/java/shop"))) {
            for (Path file : files.toList()) {
                example.append(Files.readString(file));
            }
        }
        diff.lines().filter(line -> !line.startsWith("-"))
                .forEach(line -> assertTrue(example.indexOf(line.substring(1)) >= 0, line));
    }
}
