// The demo's C client: `client RULES SEGMENT PORT`. It prints a word for each call.
#define _DEFAULT_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <resilience.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

static rsl_outcome fetch(uint16_t port, uint64_t timeout_ns) {
    static const char request[] = "GET / HTTP/1.0\r\n\r\n", success[] = "HTTP/1.0 200";
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    struct timeval timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000 / 1000};
    char status[sizeof success] = "";

    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (server < 0) return RSL_NEUTRAL;
    int is_late = !setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) &&
                  !connect(server, (struct sockaddr *)&address, sizeof address) &&
                  send(server, request, sizeof request - 1, MSG_NOSIGNAL) > 0 &&
                  recv(server, status, sizeof status - 1, MSG_WAITALL) < 0 && errno == EAGAIN;
    close(server);
    return is_late ? RSL_TIMEOUT : strcmp(status, success) ? RSL_FAILURE : RSL_SUCCESS;
}

int main(int count, char **arguments) {
    if (count != 4) {
        fputs("usage: client RULES SEGMENT PORT\n", stderr);
        return 2;
    }
    rsl_text file = rsl_str(arguments[1]);
    rsl_options options = rsl_default_options();
    options.files = &file;
    options.file_count = 1;
    options.shared = rsl_str(arguments[2]);

    rsl_engine *engine;
    rsl_guard *guard;
    rsl_error *error;
    if (rsl_engine_open(&options, &engine, &error) ||
        rsl_engine_guard(engine, rsl_str("dependency"), &guard, &error)) {
        fprintf(stderr, "%s\n", error->message.data);
        return 1;
    }

    for (;;) {
        rsl_verdict verdict;
        rsl_status status = rsl_guard_enter(guard, NULL, &verdict);
        if (status < 0) {
            fprintf(stderr, "%s\n", rsl_status_message(status));
            return 1;
        } else if (status > 0) {
            puts(rsl_reason_name(status));
        } else {
            rsl_outcome outcome = fetch((uint16_t)atoi(arguments[3]), verdict.timeout_ns);
            rsl_guard_exit(guard, verdict.permit, outcome, &outcome);
            puts(outcome == RSL_SUCCESS ? "ok" : outcome == RSL_TIMEOUT ? "slow" : "failed");
        }
        fflush(stdout);
        usleep(10000 + rand() % 40000);
    }
}
