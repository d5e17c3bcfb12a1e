// Loads the library that its argument names, and resolves every import.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    if (count == 2 && dlopen(arguments[1], RTLD_NOW)) return 0;
    fprintf(stderr, "%s\n", dlerror());
    return 1;
}
