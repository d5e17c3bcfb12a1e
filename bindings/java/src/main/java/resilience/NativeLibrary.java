package resilience;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Loads the JNI library that the jar carries, or one that a system property names. */
final class NativeLibrary {
    private static final String PATH_PROPERTY = "resilience.native.path";
    private static final String FOLDER_PROPERTY = "resilience.native.tmpdir";
    private static final String FILE_NAME = System.mapLibraryName("resilience-jni");

    private NativeLibrary() {}

    static void load() {
        String path = System.getProperty(PATH_PROPERTY);
        try {
            if (path == null) {
                loadFromJar();
            } else {
                System.load(Path.of(path).toAbsolutePath().toString());
            }
        } catch (IOException | UnsatisfiedLinkError cause) {
            String message = """
                    cannot load the native library of libresilience (%s). Set -D%s to a folder \
                    that is writable and not mounted noexec, or -D%s to a copy of %s built for \
                    this system""".formatted(cause, FOLDER_PROPERTY, PATH_PROPERTY, FILE_NAME);
            throw (UnsatisfiedLinkError) new UnsatisfiedLinkError(message).initCause(cause);
        }
    }

    private static void loadFromJar() throws IOException {
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String resource = "native/" + platform.toLowerCase(Locale.ROOT) + "/" + FILE_NAME;
        String parent = System.getProperty(FOLDER_PROPERTY, System.getProperty("java.io.tmpdir"));
        try (InputStream library = NativeLibrary.class.getResourceAsStream(resource)) {
            if (library == null) {
                throw new UnsatisfiedLinkError("the jar has no resilience/" + resource);
            }
            // The folder is new and closed to other users, so nobody can swap the file. Each class
            // loader gets its own copy, as JNI requires.
            Path folder = Files.createTempDirectory(Path.of(parent), "resilience");
            Path file = folder.resolve(FILE_NAME).toAbsolutePath();
            try {
                Files.copy(library, file);
                System.load(file.toString());
            } finally {
                Files.deleteIfExists(file);
                Files.delete(folder);
            }
        }
    }
}
