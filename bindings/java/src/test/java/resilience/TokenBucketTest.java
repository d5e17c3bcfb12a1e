package resilience;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class TokenBucketTest {
    private static final Duration DAY = Duration.ofDays(1);

    @Test
    void racingThreadsGetExactlyTheBurst() throws InterruptedException {
        TokenBucket bucket = new TokenBucket(1, DAY, 5000);
        assertTrue(bucket.tryAcquire(1000));
        assertFalse(bucket.tryAcquire(4001));
        assertEquals(4000,
                IntStream.range(0, 50_000).parallel().filter(each -> bucket.tryAcquire()).count());
        assertFalse(bucket.acquire(1));
    }

    @Test
    void acquireSpacesCallsAndAColdBucketSpacesThemMore() throws InterruptedException {
        assertTrue(timeOfFourCalls(Duration.ZERO) >= 29_000_000);
        assertTrue(timeOfFourCalls(Duration.ofHours(1)) >= 85_000_000);
    }

    private static long timeOfFourCalls(Duration warmUp) throws InterruptedException {
        TokenBucket pacer = new TokenBucket(100, Duration.ofSeconds(1), 1, DAY, warmUp);
        long start = System.nanoTime();
        for (int call = 0; call < 4; call++) {
            assertTrue(pacer.acquire(1));
        }
        return System.nanoTime() - start;
    }

    @Test
    void badSettingsNameTheirFault() {
        String message =
                assertThrows(EngineException.class, () -> new TokenBucket(1, DAY, 0)).getMessage();
        assertTrue(message.contains("burst"), message);
        assertThrows(EngineException.class, () -> new TokenBucket(1, Duration.ZERO, 1));
        assertThrows(IllegalArgumentException.class, () -> new TokenBucket(-1, DAY, 1));
        assertThrows(IllegalArgumentException.class,
                () -> new TokenBucket(1, DAY, 1).tryAcquire(-1));
    }
}
