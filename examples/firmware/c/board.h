// The little that these programs need of a Cortex-M board: a timer, a console and a way to stop.
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

// SysTick. It counts `current` down at BOARD_HZ, and starts again from `reload`.
typedef struct {
    volatile uint32_t control, reload, current;
} board_timer;
#define TIMER ((board_timer *)0xE000E010)

// Calls `on_timer` from an interrupt every `cycles`, which is at most 2^24.
void board_start_timer(uint32_t cycles, void (*on_timer)(void));
void board_stop_timer(void);

void board_print(const char *text);
void board_print_number(uint32_t number);
_Noreturn void board_exit(int status);

int main(void);

#endif
