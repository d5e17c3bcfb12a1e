// What the firmware tests share.
#ifndef CHECK_H
#define CHECK_H

#include <resilience.h>

#include "board.h"

#define MS UINT64_C(1000000)
#define SECOND (1000 * MS)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition) \
    ((condition) ? (void)0 : fail(__FILE__ ": " #condition ", line ", __LINE__))
#define OK(call) CHECK((call) == RSL_OK)

#define LIMIT(...) .limit = &(const rsl_limit_config){sizeof(rsl_limit_config), __VA_ARGS__}
#define BREAKER(...) .breaker = &(const rsl_breaker_config){sizeof(rsl_breaker_config), __VA_ARGS__}
#define RETRY(...) .retry = &(const rsl_retry_config){sizeof(rsl_retry_config), __VA_ARGS__}
#define CONFIG(rule_list, words, ...)                                              \
    {sizeof(rsl_fixed_config), .rules = rule_list, .rule_count = COUNT(rule_list), \
     .memory = words, .memory_words = COUNT(words), __VA_ARGS__}

_Noreturn static inline void fail(const char *what, uint32_t number) {
    board_print(what);
    board_print_number(number);
    board_print("\n");
    board_exit(1);
}

#endif
