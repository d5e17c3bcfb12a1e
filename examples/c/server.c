// An HTTP server on loopback, whose forked workers share one engine: a limit or a breaker holds
// for all of them together.
//
//     cc server.c $(pkg-config --cflags --libs resilience) -o server
//     ./server rules.toml my-server 8080
//
// "/" is limited for each client, "/broken" always fails, and "/metrics" is for Prometheus.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <resilience.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 4, MAX_REQUEST_BYTES = 4096 };

typedef struct {
    int socket;
    uint32_t client;
    char request[MAX_REQUEST_BYTES + 1];
    size_t received;
    char *response;
    size_t length, sent;
} connection;

static rsl_engine *engine;
static rsl_guard *hello, *broken;

static void respond(connection *to, int status, uint64_t retry_after_ns, const char *body) {
    char retry_after[48] = "";
    uint64_t seconds = rsl_http_retry_after_seconds(retry_after_ns);
    if (seconds) snprintf(retry_after, sizeof retry_after, "Retry-After: %" PRIu64 "\r\n", seconds);
    int length = asprintf(&to->response,
                          "HTTP/1.1 %d \r\nContent-Type: text/plain; charset=utf-8\r\n"
                          "Content-Length: %zu\r\nConnection: close\r\nX-Worker: %d\r\n%s\r\n%s",
                          status, strlen(body), (int)getpid(), retry_after, body);
    if (length < 0) err(1, "asprintf");
    to->length = (size_t)length;
}

// Answers with a page, if its guard admits the request.
static void protect(connection *to, rsl_guard *guard, int page_status, const char *page) {
    rsl_key client = rsl_integer_key(to->client);
    rsl_call call = rsl_default_call();
    call.keys = &client;
    call.key_count = 1;
    call.inbound = 1;
    call.max_wait_ns = 0;  // An event loop must not sleep.

    rsl_verdict verdict;
    rsl_status status = rsl_guard_enter(guard, &call, &verdict);
    if (status == RSL_OK) {
        respond(to, page_status, RSL_NEVER, page);
        rsl_outcome outcome = rsl_http_is_failure(page_status) ? RSL_FAILURE : RSL_SUCCESS;
        rsl_guard_exit(guard, verdict.permit, outcome, NULL);
    } else if (status > 0) {
        rsl_label label;
        char body[RSL_MESSAGE_SIZE + 1];
        rsl_guard_label(guard, verdict.rule, &label);
        snprintf(body, sizeof body, "%s\n",
                 label.message_length ? label.message : rsl_status_message(status));
        respond(to, rsl_http_status(status), verdict.retry_after_ns, body);
    } else {
        respond(to, 500, RSL_NEVER, rsl_status_message(status));
    }
}

static bool asks_for(const connection *from, const char *start) {
    return strncmp(from->request, start, strlen(start)) == 0;
}

static void route(connection *from) {
    if (asks_for(from, "GET / ")) {
        protect(from, hello, 200, "Hello.\n");
    } else if (asks_for(from, "GET /broken ")) {
        protect(from, broken, 500, "Something broke.\n");
    } else if (asks_for(from, "GET /metrics ")) {
        rsl_string metrics;
        rsl_status status = rsl_engine_stats_prometheus(engine, &metrics, NULL);
        respond(from, status ? 500 : 200, RSL_NEVER, status ? rsl_status_message(status) : metrics.data);
        rsl_string_free(&metrics);
    } else {
        respond(from, 404, RSL_NEVER, "No such page.\n");
    }
}

// Reads and writes as far as the socket allows. False when the connection is over.
static bool advance(connection *c) {
    while (!c->response) {
        ssize_t count = read(c->socket, c->request + c->received, MAX_REQUEST_BYTES - c->received);
        if (count <= 0) return count < 0 && errno == EAGAIN;
        c->received += (size_t)count;
        if (strstr(c->request, "\r\n\r\n")) route(c);
        else if (c->received == MAX_REQUEST_BYTES) respond(c, 431, RSL_NEVER, "Too long.\n");
    }
    while (c->sent < c->length) {
        ssize_t count = send(c->socket, c->response + c->sent, c->length - c->sent, MSG_NOSIGNAL);
        if (count < 0) return errno == EAGAIN;
        c->sent += (size_t)count;
    }
    return false;
}

static void watch(int poller, int socket, uint32_t events, connection *c) {
    struct epoll_event event = {events, {.ptr = c}};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event)) err(1, "epoll_ctl");
}

static void accept_one(int poller, int listener) {
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;
    int socket = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK);
    if (socket < 0) return;  // Another worker was quicker.
    connection *c = calloc(1, sizeof *c);
    if (!c) err(1, "calloc");
    c->socket = socket;
    c->client = ntohl(peer.sin_addr.s_addr);
    watch(poller, socket, EPOLLIN | EPOLLOUT | EPOLLET, c);
}

static void work(int listener) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int poller = epoll_create1(0);
    watch(poller, listener, EPOLLIN, NULL);
    for (;;) {
        struct epoll_event events[64];
        int count = epoll_wait(poller, events, 64, -1);
        for (int at = 0; at < count; at++) {
            connection *c = events[at].data.ptr;
            if (!c) {
                accept_one(poller, listener);
            } else if (!advance(c)) {
                close(c->socket);
                free(c->response);
                free(c);
            }
        }
    }
}

static int listen_on(const char *port) {
    char *end;
    unsigned long number = strtoul(port, &end, 10);
    if (end == port || *end || number > UINT16_MAX) errx(2, "not a port: %s", port);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)number),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(listener, (struct sockaddr *)&address, size) || listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &size)) {
        err(1, "port %s", port);
    }
    printf("Serving http://127.0.0.1:%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return listener;
}

int main(int count, char **arguments) {
    if (count != 4) errx(2, "usage: server RULES SEGMENT PORT");
    rsl_text file = rsl_str(arguments[1]);
    rsl_options options = rsl_default_options();
    options.files = &file;
    options.file_count = 1;
    options.shared = rsl_str(arguments[2]);

    // Handles made before the fork work in every worker.
    rsl_error *error;
    if (rsl_engine_open(&options, &engine, &error) ||
        rsl_engine_guard(engine, rsl_str("hello"), &hello, &error) ||
        rsl_engine_guard(engine, rsl_str("broken"), &broken, &error)) {
        errx(1, "%s", error->message.data);
    }

    // A worker that dies is replaced, and the state that it shared lives on.
    int listener = listen_on(arguments[3]);
    for (int started = 0;; started++) {
        if (started >= WORKERS) wait(NULL);
        pid_t worker = fork();
        if (worker < 0) err(1, "fork");
        if (worker == 0) work(listener);
    }
}
