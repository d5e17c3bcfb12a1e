// Start-up code for any Cortex-M, with the console and the exit of a debugger or of QEMU.
#include "board.h"

#include <resilience.h>

// The library's critical section. With one core, masking interrupts is enough.
uint32_t rsl_critical_enter(void) {
    uint32_t saved;
    __asm__ volatile("mrs %0, primask; cpsid i" : "=r"(saved) : : "memory");
    return saved;
}

void rsl_critical_exit(uint32_t saved) {
    __asm__ volatile("msr primask, %0" : : "r"(saved) : "memory");
}

static void semihost(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) {
    enum { WRITE_TEXT = 0x04 };
    semihost(WRITE_TEXT, (uintptr_t)text);
}

void board_print_number(uint32_t number) {
    if (number >= 10) board_print_number(number / 10);
    char digit[] = {(char)('0' + number % 10), 0};
    board_print(digit);
}

void board_exit(int status) {
    enum { EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 };
    for (;;) semihost(EXIT, status ? FAILED : FINISHED);
}

static void (*volatile timer_handler)(void);

void board_start_timer(uint32_t cycles, void (*on_timer)(void)) {
    enum { ENABLE = 1, INTERRUPT = 2, CPU_CLOCK = 4 };
    timer_handler = on_timer;
    TIMER->reload = cycles - 1;
    TIMER->current = 0;
    TIMER->control = ENABLE | CPU_CLOCK | (on_timer ? INTERRUPT : 0);
}

void board_stop_timer(void) {
    TIMER->control = 0;
    __asm__ volatile("isb" : : : "memory");
}

static void on_systick(void) { timer_handler(); }

static void on_fault(void) {
    board_print("fault\n");
    board_exit(1);
}

// From board.ld.
extern uint32_t data_image[], data_start[], data_end[], bss_end[];

void on_reset(void) {
    const uint32_t *image = data_image;
    for (volatile uint32_t *word = data_start; word < bss_end; word++) {
        *word = word < data_end ? *image++ : 0;
    }
    board_exit(main());
}

// The stack's top comes before these, from board.ld.
__attribute__((section(".vectors"), used)) static void (*const vectors[15])(void) = {
    on_reset, on_fault, on_fault, [14] = on_systick};
