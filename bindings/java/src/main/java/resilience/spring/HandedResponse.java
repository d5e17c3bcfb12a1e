package resilience.spring;

import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.lang.ref.Reference;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpStatusCode;
import org.springframework.http.client.ClientHttpResponse;

/** A response that only its reader holds, so that it is unreachable once it has been dropped. */
final class HandedResponse implements ClientHttpResponse {
    private final ClientHttpResponse source;

    HandedResponse(ClientHttpResponse source) {
        this.source = source;
    }

    @Override
    public HttpStatusCode getStatusCode() throws IOException {
        return source.getStatusCode();
    }

    @Override
    public String getStatusText() throws IOException {
        return source.getStatusText();
    }

    @Override
    public HttpHeaders getHeaders() {
        return source.getHeaders();
    }

    /** A reader may keep only the body, so that holds the response. */
    @Override
    public InputStream getBody() throws IOException {
        return new FilterInputStream(source.getBody()) {
            @Override
            public int read() throws IOException {
                try {
                    return in.read();
                } finally {
                    Reference.reachabilityFence(HandedResponse.this);
                }
            }

            @Override
            public int read(byte[] bytes, int offset, int length) throws IOException {
                try {
                    return in.read(bytes, offset, length);
                } finally {
                    Reference.reachabilityFence(HandedResponse.this);
                }
            }
        };
    }

    @Override
    public void close() {
        try {
            source.close();
        } finally {
            Reference.reachabilityFence(this);
        }
    }
}
