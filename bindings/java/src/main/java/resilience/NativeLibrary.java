package resilience;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.DirectoryIteratorException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.time.Instant;

/** Loads the JNI library that the jar carries, or one that a system property names. */
final class NativeLibrary {
    private static final String PATH_PROPERTY = "resilience.native.path";
    private static final String FOLDER_PROPERTY = "resilience.native.tmpdir";
    private static final String NAME = "resilience-jni";
    private static final String FILE_NAME = System.mapLibraryName(NAME);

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

    /** The jar's folder for a JVM's {@code os.name} and {@code os.arch}, and its mapped files. */
    static String platform(String osName, String osArch, String maps) {
        String processor = osArch.equals("amd64") ? "x86_64" : osArch;
        if (osName.equals("Linux")) {
            // musl's file has several names, and a machine may have both C libraries installed.
            boolean isMusl = maps.contains("musl") && !maps.contains("/libc.so.6")
                    && !maps.contains("/libc-2.");
            return (isMusl ? "linux-musl-" : "linux-") + processor;
        }
        if (osName.startsWith("Mac")) {
            return "macos-" + processor;
        }
        return (osName.startsWith("Windows") ? "windows" : osName) + "-" + processor;
    }

    private static String mappedFiles() {
        try {
            return Files.readString(Path.of("/proc/self/maps"), StandardCharsets.ISO_8859_1);
        } catch (IOException onlyLinuxHasIt) {
            return "";
        }
    }

    private static void loadFromJar() throws IOException {
        String platform =
                platform(System.getProperty("os.name"), System.getProperty("os.arch"), mappedFiles());
        String resource = "native/" + platform + "/" + FILE_NAME;
        Path parent = Path.of(System.getProperty(FOLDER_PROPERTY, System.getProperty("java.io.tmpdir")));
        try (InputStream library = NativeLibrary.class.getResourceAsStream(resource)) {
            if (library == null) {
                throw new UnsatisfiedLinkError("the jar has no resilience/" + resource);
            }
            // The folder is new and closed to other users, so nobody can swap the file. Each class
            // loader gets its own copy, as JNI requires.
            Path folder = Files.createTempDirectory(parent, NAME);
            try {
                Path file = folder.resolve(FILE_NAME).toAbsolutePath();
                Files.copy(library, file);
                System.load(file.toString());
            } finally {
                if (!delete(folder)) {
                    deleteEarlierCopies(parent);
                }
            }
        }
    }

    private static boolean delete(Path folder) {
        folder.resolve(FILE_NAME).toFile().delete();
        return folder.toFile().delete();
    }

    /** Windows deletes no library that is loaded, so each JVM clears up after those that ended. */
    private static void deleteEarlierCopies(Path parent) {
        // A newer copy may be one that another JVM is about to load.
        Instant newest = Instant.now().minusSeconds(600);
        try (DirectoryStream<Path> folders = Files.newDirectoryStream(parent, NAME + "[0-9]*")) {
            for (Path folder : folders) {
                if (Files.isDirectory(folder, LinkOption.NOFOLLOW_LINKS)
                        && folder.toFile().lastModified() < newest.toEpochMilli()) {
                    delete(folder);
                }
            }
        } catch (IOException | DirectoryIteratorException nextJvmTriesAgain) {
            // The library is loaded all the same.
        }
    }
}
