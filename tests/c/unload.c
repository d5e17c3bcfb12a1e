// A thread loads the library, makes a call, unloads it and exits, and no thread-local destructor
// is left behind. This program stands in for the two ways to register one.
#include <dlfcn.h>
#include <pthread.h>

#include "check.h"

#define FUNCTION(library, name) (__extension__(__typeof__(&name)) dlsym(library, #name))

static int destructors;

int __cxa_thread_atexit_impl(void (*destructor)(void *), void *value, void *library) {
    (void)destructor, (void)value, (void)library;
    destructors++;
    return 0;
}

int pthread_key_create(pthread_key_t *key, void (*destructor)(void *)) {
    destructors += destructor != NULL;
    return FUNCTION(RTLD_NEXT, pthread_key_create)(key, destructor);
}

static void *load_call_unload(void *path) {
    CHECK(!dlsym(RTLD_DEFAULT, "rsl_version"));
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    rsl_options options = rsl_default_options();
    options.text = rsl_str("[[limit]]\npattern='r.*'\nrate='1/s'");
    options.resources = options.rules = options.keys = options.permits = 4;
    rsl_engine *engine;
    rsl_guard *guard;
    OK(FUNCTION(library, rsl_engine_open)(&options, &engine, NULL));
    OK(FUNCTION(library, rsl_engine_guard)(engine, rsl_str("r"), &guard, NULL));
    OK(FUNCTION(library, rsl_guard_allow)(guard, NULL, NULL));
    FUNCTION(library, rsl_guard_free)(guard);
    FUNCTION(library, rsl_engine_free)(engine);
    OK(dlclose(library));
    return NULL;
}

int main(int count, char **arguments) {
    EQUAL(count, 2);
    for (int round = 0; round < 2000; round++) {
        pthread_t thread;
        OK(pthread_create(&thread, NULL, load_call_unload, arguments[1]));
        OK(pthread_join(thread, NULL));
    }
    EQUAL(destructors, 0);
}
