package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class NativeLibraryTest {
    @ParameterizedTest
    @CsvSource({
        "Linux, amd64, /usr/lib/x86_64-linux-gnu/libc.so.6, linux-x86_64",
        "Linux, aarch64, /usr/lib64/libc-2.17.so /opt/muslin/app.jar, linux-aarch64",
        "Linux, amd64, /lib64/libc.so.6 /home/musl/app.jar, linux-x86_64",
        "Linux, amd64, '', linux-x86_64",
        "Linux, aarch64, /lib/ld-musl-aarch64.so.1, linux-musl-aarch64",
        "Linux, amd64, /usr/lib/x86_64-linux-musl/libc.so, linux-musl-x86_64",
        "Mac OS X, aarch64, '', macos-aarch64",
        "Mac OS X, x86_64, '', macos-x86_64",
        "Windows Server 2022, amd64, '', windows-x86_64",
        "FreeBSD, amd64, '', FreeBSD-x86_64",
    })
    void theLibraryIsChosenBySystemProcessorAndCLibrary(
            String osName, String osArch, String maps, String folder) {
        assertEquals(folder, NativeLibrary.platform(osName, osArch, maps));
    }
}
